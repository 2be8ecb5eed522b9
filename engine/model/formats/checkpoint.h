#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/model/formats/safetensors.h"
#include "engine/model/formats/tensor_digest.h"
#include "engine/model/formats/tensors.h"

namespace sardine::model {

// A folder's weights: model.safetensors, or else the shards that model.safetensors.index.json
// names.
class Checkpoint final : public Tensors {
 public:
  // Matrices are converted to `dtype` if it is given, and otherwise keep their stored type.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& folder,
                                         std::optional<DType> dtype);

  // The same, for matrices that are asked for from now on.
  void ConvertTo(DType dtype) { dtype_ = dtype; }

  bool Has(const std::string& name) const override { return tensors_.contains(name); }
  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override;
  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override;
  absl::StatusOr<kernels::TensorSource> OneOf(const Part& part, int64_t columns, int index,
                                              int count) override;
  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override;
  absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) const override;
  absl::Status RefuseUnused(const std::string& prefix) const override;

  // Of all the tensors, once they are loaded, with each matrix rounded as the rule says.
  int64_t Bytes(
      const std::function<kernels::Quantization(const std::string&, DType)>& rule = nullptr) const;
  // Of those that have been asked for.
  int64_t Parameters() const;
  // The type in which most of the weights are loaded.
  DType MainType() const;

  const TensorIndex& index() const { return tensors_; }

  // The name, type, shape and hash of each tensor that has been asked for, as stored. It is the
  // same on every machine, however the tensors are sharded and were read.
  absl::StatusOr<std::string> Digest() const;

 private:
  absl::StatusOr<const StoredTensor*> Take(const std::string& name,
                                           const std::vector<int64_t>& shape);

  std::filesystem::path listing_;  // The file that says which tensors there are.
  std::optional<DType> dtype_;
  TensorIndex tensors_;
  std::map<std::string, std::shared_ptr<TensorDigest>> taken_;
};

}  // namespace sardine::model
