#include "engine/model/formats/scale_grid.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::model {
namespace {

std::vector<int64_t> WithoutOnes(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

bool StoredModule::Has(std::string_view suffix) const { return table.Has(Cat(name, suffix)); }

absl::StatusOr<TensorReader> StoredModule::Take(std::string_view suffix) const {
  return table.Take(Cat(name, suffix), place);
}

absl::StatusOr<ScaleGrid> ScaleGrid::Of(const StoredModule& module, TensorReader reader,
                                        bool floats, int bits, bool transposed) {
  ScaleGrid grid;
  absl::Status misfit = Invalid(reader.Where(), " has shape ", ShapeText(reader.tensor.shape),
                                ", which fits no scheme in config.json's quantization_config for ",
                                module.rows, " rows of ", module.columns, " ",
                                bits > 0 ? Cat(bits, "-bit ") : "", floats ? "floats" : "integers");
  for (const WeightScheme& scheme : module.config.schemes) {
    if (scheme.floats != floats || (bits != 0 && scheme.bits != bits)) continue;
    const int64_t outputs = scheme.outputs > 0 ? scheme.outputs : module.rows;
    const int64_t group = scheme.inputs > 0 ? scheme.inputs : module.columns;
    if (scheme.divides && module.columns % group != 0) {
      misfit = Invalid(reader.Where(), ": the group size of ", group, " does not divide its ",
                       module.columns, " inputs");
      continue;
    }
    const int64_t down = CeilDiv(module.rows, outputs);
    const int64_t across = CeilDiv(module.columns, group);
    const std::vector<int64_t> shape = {transposed ? across : down, transposed ? down : across};
    const bool in_two = reader.shape.size() == 2 && reader.shape[0] * reader.shape[1] > 1;
    if (in_two ? reader.shape != shape : WithoutOnes(reader.shape) != WithoutOnes(shape)) continue;
    if (grid.down_ == 0) {
      grid.outputs_ = outputs;
      grid.group_ = group;
      grid.down_ = down;
      grid.across_ = across;
    }
    grid.needs_zero_points_ = grid.needs_zero_points_ && !scheme.symmetric;
    grid.fp8_inputs_ = grid.fp8_inputs_ && scheme.fp8_inputs;
  }
  if (grid.down_ == 0) return misfit;
  grid.transposed_ = transposed;
  grid.columns_ = module.columns;
  grid.block_ = static_cast<int>(grid.group_);
  if (grid.group_ % kernels::kQuantizedGroup != 0) grid.block_ = kernels::kHalfGroup;
  if (grid.across_ == 1) grid.block_ = kernels::kWholeRow;
  grid.held_ = reader.tensor.dtype.value_or(DType::kBf16);
  grid.reader_ = std::move(reader);
  return grid;
}

void ScaleGrid::Describe(kernels::Coding& coding) const {
  coding.block = block_;
  coding.scale_type = held_;
}

absl::StatusOr<std::vector<std::byte>> ScaleGrid::Load(int halvings) const {
  ASSIGN_OR_RETURN(std::vector<std::byte> scales, reader_.ReadAll());
  if (!reader_.tensor.dtype) {
    std::vector<std::byte> wide(2 * scales.size());
    for (size_t i = 0; i < scales.size(); ++i) {
      const uint16_t power = Bf16OfE8M0(static_cast<uint8_t>(scales[i]), halvings);
      std::memcpy(&wide[2 * i], &power, sizeof(power));
    }
    scales = std::move(wide);
  }
  if (AllFinite(held_, scales)) return scales;
  return Invalid(reader_.Where(), " has a scale that is NaN or infinite");
}

void ScaleGrid::CopyRow(const std::vector<std::byte>& all, int64_t row, std::byte* out) const {
  const int64_t size = SizeOf(held_);
  const int64_t step = size * (transposed_ ? down_ : 1);
  const int64_t repeats = std::max<int64_t>(1, group_ / block_);
  const std::byte* from = &all[IndexOf(row, 0) * size];
  for (int64_t group = 0, left = CeilDiv(columns_, block_); left > 0; ++group) {
    for (int64_t i = 0; i < repeats && left > 0; ++i, --left, out += size) {
      size == 2 ? std::memcpy(out, from + group * step, 2)
                : std::memcpy(out, from + group * step, 4);
    }
  }
}

}  // namespace sardine::model
