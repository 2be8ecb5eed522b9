// A tensor as a file lists it.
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

struct GgufBlocks;

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::string type_name;               // As the file spells it.
  std::optional<DType> dtype;          // If it is f32, f16 or bf16.
  const GgufBlocks* blocks = nullptr;  // If it is one of GGUF's quantized types.
  std::vector<int64_t> shape;          // The outermost first.
  int64_t offset = 0;                  // From the start of the file.
  int64_t bytes = 0;
};

using TensorIndex = std::map<std::string, StoredTensor>;

}  // namespace sardine::model
