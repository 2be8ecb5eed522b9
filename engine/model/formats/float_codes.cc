// FP8, MXFP4 and NVFP4.
#include <cmath>
#include <cstring>

#include "base/status.h"
#include "engine/model/formats/held_while_read.h"
#include "engine/model/formats/packed_codes.h"
#include "engine/model/formats/quantized_modules.h"

namespace sardine::model {
namespace {

using kernels::CodedRow;
using HeldScales = HeldWhileRead<std::vector<std::byte>>;

// Gives a row its scales, from all of the module's.
using PutScales = std::function<void(const std::vector<std::byte>& all, int64_t row, CodedRow out)>;

CodedMatrix FloatMatrix(const StoredModule& module, const TensorReader& weights,
                        const kernels::Coding& coding, std::string format,
                        std::function<absl::StatusOr<std::vector<std::byte>>()> load,
                        const PutScales& put) {
  const auto held = std::make_shared<HeldScales>(module.rows, std::move(load));
  const auto read = [=, columns = module.columns](int64_t first,
                                                  std::span<const CodedRow> out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto scales, held->Take(std::ssize(out)));
    const int64_t row_bytes = columns * coding.bits / 8;
    std::vector<std::byte> stored(out.size() * row_bytes);
    RETURN_IF_ERROR(weights.Read(first * row_bytes, std::ssize(stored), stored.data()));
    if (coding.bits == 8 && !AllFinite(DType::kF8E4M3, stored)) {
      return Invalid(weights.Where(), " has a weight that is NaN");
    }
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      SpreadCodes(std::span(stored).subspan(i * row_bytes, row_bytes), coding.bits, columns,
                  out[i].codes);
      put(*scales, first + i, out[i]);
    }
    return absl::OkStatus();
  };
  return {{.rows = module.rows, .columns = module.columns, .coded = {{coding, read}}},
          std::move(format)};
}

// Where each scale stands by itself. E2M1's levels are doubled, so its scales are halved.
CodedMatrix WithOneLevel(const StoredModule& module, const TensorReader& weights,
                         const ScaleGrid& grid, kernels::Coding coding, std::string format) {
  grid.Describe(coding);
  return FloatMatrix(
      module, weights, coding, std::move(format),
      [grid, halvings = coding.bits == 4 ? 1 : 0] { return grid.Load(halvings); },
      [grid](const std::vector<std::byte>& all, int64_t row, CodedRow out) {
        grid.CopyRow(all, row, out.scales);
      });
}

absl::StatusOr<CodedMatrix> ReadFp8Codes(const StoredModule& module, const TensorReader& weights) {
  RETURN_IF_ERROR(weights.ExpectShape({module.rows, module.columns}));
  // Despite its name, the first multiplies too.
  const bool inverse =
      module.Has("_scale_inv") || (module.config.method == "fp8" && !module.Has("_scale"));
  ASSIGN_OR_RETURN(const TensorReader scales, module.Take(inverse ? "_scale_inv" : "_scale"));
  RETURN_IF_ERROR(scales.ExpectType("F32 BF16 F16 F8_E8M0 U8"));
  ASSIGN_OR_RETURN(const ScaleGrid grid, ScaleGrid::Of(module, scales, /*floats=*/true, 8));
  const kernels::Coding coding = {
      .levels = kernels::Levels::kE4M3, .bits = 8, .zero = 0, .fp8_inputs = grid.fp8_inputs()};
  return WithOneLevel(module, weights, grid, coding, "fp8");
}

// An E4M3 scale for each 16 weights, and one in f32 for all. compressed-tensors divides by that
// one, and ModelOpt multiplies. It is held after the others.
absl::StatusOr<CodedMatrix> ReadNvfp4(const StoredModule& module, const TensorReader& weights,
                                      const TensorReader& scales) {
  const bool divides = weights.name.ends_with("_packed");
  ASSIGN_OR_RETURN(const TensorReader global, module.Take(divides ? "_global_scale" : "_scale_2"));
  RETURN_IF_ERROR(global.ExpectType("F32 BF16 F16"));
  RETURN_IF_ERROR(global.ExpectShape({}));
  const auto load = [=]() -> absl::StatusOr<std::vector<std::byte>> {
    ASSIGN_OR_RETURN(std::vector<std::byte> all, scales.ReadAll());
    if (!AllFinite(DType::kF8E4M3, all)) return Invalid(scales.Where(), " has a scale that is NaN");
    ASSIGN_OR_RETURN(const std::vector<std::byte> stored, global.ReadAll());
    float factor = 0;
    kernels::Widen(global.tensor.dtype.value_or(DType::kF32), stored.data(), 1, &factor);
    const float held = divides ? factor * 2 : factor / 2;
    if (!std::isfinite(held) || (divides && !std::isnormal(held))) {
      return Invalid(global.Where(), " is ", factor, ", which is no scale");
    }
    const auto bytes = std::as_bytes(std::span(&held, 1));
    all.insert(all.end(), bytes.begin(), bytes.end());
    return all;
  };
  const auto put = [each = module.columns / kernels::kHalfGroup](const std::vector<std::byte>& all,
                                                                 int64_t row, CodedRow out) {
    std::memcpy(out.subscales, &all[row * each], each);
    std::memcpy(out.scales, &all[all.size() - sizeof(float)], sizeof(float));
  };
  const kernels::Coding coding = {.levels = kernels::Levels::kE2M1,
                                  .bits = 4,
                                  .zero = 0,
                                  .block = kernels::kWholeRow,
                                  .scale_type = DType::kF32,
                                  .subscales = kernels::Subscales::kTwoE4M3,
                                  .divides = divides};
  return FloatMatrix(module, weights, coding, "nvfp4", load, put);
}

absl::StatusOr<CodedMatrix> ReadFp4Codes(const StoredModule& module, const TensorReader& weights) {
  const bool in_blocks = weights.name.ends_with("_blocks");
  ASSIGN_OR_RETURN(const TensorReader scales, module.Take(in_blocks ? "_scales" : "_scale"));
  RETURN_IF_ERROR(scales.ExpectType(in_blocks ? "U8 F8_E8M0" : "F8_E4M3 U8 F8_E8M0"));
  const bool two_levels = scales.tensor.type_name == "F8_E4M3";
  const int group = two_levels ? kernels::kHalfGroup : kernels::kQuantizedGroup;
  if (module.columns % group != 0) {
    return Invalid(weights.Where(), ": the group size of ", group, " does not divide its ",
                   module.columns, " inputs");
  }
  RETURN_IF_ERROR(in_blocks ? weights.ExpectShape({module.rows, module.columns / group, group / 2})
                            : weights.ExpectShape({module.rows, module.columns / 2}));
  RETURN_IF_ERROR(scales.ExpectShape({module.rows, module.columns / group}));
  if (two_levels) return ReadNvfp4(module, weights, scales);
  ASSIGN_OR_RETURN(const ScaleGrid grid, ScaleGrid::Of(module, scales, /*floats=*/true, 4));
  return WithOneLevel(module, weights, grid, {kernels::Levels::kE2M1, 4, 0}, "mxfp4");
}

}  // namespace

absl::StatusOr<CodedMatrix> ReadFloatCodes(const StoredModule& module,
                                           const TensorReader& weights) {
  return weights.tensor.type_name == "U8" ? ReadFp4Codes(module, weights)
                                          : ReadFp8Codes(module, weights);
}

}  // namespace sardine::model
