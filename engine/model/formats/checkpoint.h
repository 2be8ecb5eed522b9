#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/model/formats/quantization_config.h"
#include "engine/model/formats/tensor_table.h"
#include "engine/model/formats/tensors.h"

namespace sardine::model {

// A model's weights, in whatever format they are stored. Where its files are remote, it checks all
// that their headers tell, and gives ones for vectors.
class Checkpoint final : public Tensors {
 public:
  // A folder's model.safetensors, or else the shards that model.safetensors.index.json names.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& folder,
                                         QuantizationConfig quantization = {},
                                         const FileOpener& open = File::Open);

  explicit Checkpoint(TensorTable table, QuantizationConfig quantization = {})
      : table_(std::move(table)), quantization_(std::move(quantization)) {}

  // Plain matrices that are asked for from now on are converted to `dtype`. Without one they keep
  // their stored type.
  void ConvertTo(std::optional<DType> dtype) { dtype_ = dtype; }

  bool Has(const std::string& name) const override;
  bool HasShape(const std::string& name, std::span<const int64_t> shape) const override;
  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override;
  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override;
  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override;
  absl::StatusOr<std::vector<float>> Array(const std::string& name, int64_t rows,
                                           int64_t columns) override;
  absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) override;
  absl::Status RefuseUnused(const std::string& prefix) override;
  void Skip(const std::string& prefix) override;

  // These two are of the tensors that have been asked for.
  int64_t Parameters() const;
  // That of most of the quantized weights, such as "q4_k" or "awq". Empty if there are none.
  std::string MainFormat() const;

  // The type in which most of the plain weights are loaded.
  DType MainType() const;

  const TensorTable& table() const { return table_; }

 private:
  struct Counted {
    int64_t weights = 0;
    std::string format;  // Empty for plain ones.
  };

  // A plain part has `dtype`.
  absl::StatusOr<kernels::TensorSource> ReadPart(const Part& part, int64_t columns, DType dtype);
  absl::StatusOr<TensorReader> TakePlain(const std::string& name, StackPlace place = {});
  absl::StatusOr<std::vector<float>> ReadFloats(const TensorReader& reader, int64_t size);
  std::optional<DType> PlainTypeOf(const std::string& name) const;
  absl::StatusOr<bool> IsUnusedZeroBias(const std::string& name);

  TensorTable table_;
  QuantizationConfig quantization_;
  std::optional<DType> dtype_;
  std::set<std::string> skipped_;
  std::map<std::string, Counted> counted_;                     // By name.
  std::map<std::pair<std::string, std::string>, bool> equal_;  // What Equal has found.
};

}  // namespace sardine::model
