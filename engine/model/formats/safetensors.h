#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "kernels/dtype.h"

namespace sardine::model {

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::string type_name;       // As the file spells it.
  std::optional<DType> dtype;  // If it is one that we read.
  std::vector<int64_t> shape;
  int64_t offset = 0;  // From the start of the file.
  int64_t bytes = 0;
};

using TensorIndex = std::map<std::string, StoredTensor>;

// Reads a safetensors file's header, and checks that the tensors fill the rest of the file exactly.
absl::StatusOr<TensorIndex> ReadSafetensorsHeader(const std::filesystem::path& path);

}  // namespace sardine::model
