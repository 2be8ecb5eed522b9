// The scales of a quantized module in a safetensors file.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/model/formats/coded_matrix.h"
#include "engine/model/formats/quantization_config.h"
#include "engine/model/formats/tensor_table.h"

namespace sardine::model {

// A module's weights, which are named as if they were not quantized, as in "mlp.up_proj.weight".
struct StoredModule {
  TensorTable& table;
  const QuantizationConfig& config;
  std::string name;
  int64_t rows = 0;
  int64_t columns = 0;
  StackPlace place;

  // These two take the tensor whose name is the module's and then `suffix`.
  bool Has(std::string_view suffix) const;
  absl::StatusOr<TensorReader> Take(std::string_view suffix) const;
};

// A tensor with a scale for each rectangle of the weights.
class ScaleGrid {
 public:
  // Finds the config's scheme with such codes that gives the tensor its shape. `bits` is 0 for any.
  // If `transposed`, the tensor is [along the inputs, along the outputs].
  static absl::StatusOr<ScaleGrid> Of(const StoredModule& module, TensorReader reader, bool floats,
                                      int bits, bool transposed = false);

  const TensorReader& reader() const { return reader_; }
  // Whether only schemes with zero points fit.
  bool needs_zero_points() const { return needs_zero_points_; }
  // Whether only schemes that round their inputs to E4M3 fit.
  bool fp8_inputs() const { return fp8_inputs_; }
  int64_t down() const { return down_; }
  int64_t across() const { return across_; }
  int64_t group() const { return group_; }  // The inputs that share a scale.

  // Sets the block and the scale type.
  void Describe(kernels::Coding& coding) const;

  // All the scales, in that type, after checking that they are finite. Powers of two that are
  // stored as bytes are halved so many times.
  absl::StatusOr<std::vector<std::byte>> Load(int halvings = 0) const;

  // Where the scale of a row's group is, among all.
  int64_t IndexOf(int64_t row, int64_t group) const {
    return transposed_ ? group * down_ + row / outputs_ : row / outputs_ * across_ + group;
  }

  // For each of a row's blocks, copies the number that its group has among `all`, which are laid
  // out as the scales are.
  void CopyRow(const std::vector<std::byte>& all, int64_t row, std::byte* out) const;

 private:
  TensorReader reader_;
  bool transposed_ = false;
  bool needs_zero_points_ = true;
  bool fp8_inputs_ = true;
  int64_t columns_ = 0;
  int64_t outputs_ = 0;  // That share a scale.
  int64_t group_ = 0;
  int64_t down_ = 0;
  int64_t across_ = 0;
  int block_ = 0;
  DType held_ = DType::kBf16;
};

}  // namespace sardine::model
