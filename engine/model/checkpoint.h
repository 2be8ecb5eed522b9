#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/model/safetensors.h"
#include "kernels/backend.h"

namespace sardine {

// A folder's weights: model.safetensors, or else the shards that model.safetensors.index.json
// names. Tensors are asked for with the shape that the config implies, and errors name them.
class Checkpoint {
 public:
  struct Part {
    std::string name;
    int64_t rows;
  };

  // Matrices are converted to `dtype` if it is given, and otherwise keep their stored type.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& folder,
                                         std::optional<DType> dtype);

  // The same, for matrices that are asked for from now on.
  void ConvertTo(DType dtype) { dtype_ = dtype; }

  bool Has(const std::string& name) const { return tensors_.contains(name); }

  // The parts as one matrix, each below the one before.
  absl::StatusOr<TensorSource> Stack(std::span<const Part> parts, int64_t columns);

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size);

  // Whether two tensors that exist have the same type and bytes.
  absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) const;

  // Refuses a tensor whose name starts with `prefix` and that nobody has asked for: it belongs to
  // a feature that we would otherwise leave out in silence.
  absl::Status RefuseUnused(const std::string& prefix) const;

  // Of all the tensors, once they are loaded.
  int64_t Bytes() const;
  int64_t Parameters() const;
  // The type in which most of the weights are loaded.
  DType MainType() const;

  // A hash of all that has been read. It does not depend on the order of the reads.
  uint64_t Digest() const { return *digest_; }

 private:
  absl::StatusOr<const StoredTensor*> Take(const std::string& name,
                                           const std::vector<int64_t>& shape);

  std::filesystem::path listing_;  // The file that says which tensors there are.
  std::optional<DType> dtype_;
  TensorIndex tensors_;
  std::set<std::string> taken_;
  std::shared_ptr<std::atomic<uint64_t>> digest_ = std::make_shared<std::atomic<uint64_t>>(0);
};

}  // namespace sardine
