#include <cmath>

#include "base/status.h"
#include "kernels/dtype.h"
#include "kernels/plan/tensors.h"
#include "sardine/attention.h"

namespace sardine {
namespace {

absl::Status CheckPart(const PartialResult& part, size_t index, const kernels::plan::Shape& shape) {
  const std::string output = Cat("parts[", index, "].output");
  const std::string lse = Cat("parts[", index, "].lse");
  RETURN_IF_ERROR(kernels::plan::CheckType(output, part.output.dtype, kernels::plan::kFloatTypes));
  RETURN_IF_ERROR(kernels::plan::CheckType(lse, part.lse.dtype, std::array{DType::kF32}));
  RETURN_IF_ERROR(kernels::plan::CheckHostTensor(output, part.output));
  RETURN_IF_ERROR(kernels::plan::CheckHostTensor(lse, part.lse));
  if (part.output.shape != shape || shape.empty() || shape.back() == 0) {
    return Invalid(output, " has the shape ", kernels::plan::ShapeText(part.output.shape),
                   ", and must be [..., value size] like the first, ",
                   kernels::plan::ShapeText(shape));
  }
  if (part.lse.shape != kernels::plan::Shape(shape.begin(), shape.end() - 1)) {
    return Invalid(lse, " has the shape ", kernels::plan::ShapeText(part.lse.shape),
                   ", and must have its output's without the last dimension");
  }
  return absl::OkStatus();
}

float LseOf(const PartialResult& part, int64_t row) {
  const float lse = reinterpret_cast<const float*>(part.lse.data.data())[row];
  return std::isinf(lse) ? -INFINITY : lse;
}

double MergedLse(std::span<const PartialResult> parts, int64_t row) {
  double largest = std::numeric_limits<float>::lowest();
  for (const PartialResult& part : parts) largest = std::max<double>(largest, LseOf(part, row));
  double sum = 0;
  for (const PartialResult& part : parts) sum += std::exp(LseOf(part, row) - largest);
  return largest + std::log(sum);
}

}  // namespace

absl::StatusOr<AttentionResult> Merge(std::span<const PartialResult> parts,
                                      std::optional<DType> output_dtype) {
  if (parts.empty()) return Invalid("parts is empty");
  const Tensor& first = parts.front().output;
  for (size_t i = 0; i < parts.size(); ++i) RETURN_IF_ERROR(CheckPart(parts[i], i, first.shape));
  const DType out = output_dtype.value_or(first.dtype);
  RETURN_IF_ERROR(kernels::plan::CheckType("output_dtype", out, kernels::plan::kFloatTypes));
  AttentionResult result;
  ASSIGN_OR_RETURN(result.output, kernels::plan::Zeros("output", out, first.shape));
  ASSIGN_OR_RETURN(result.lse, kernels::plan::Zeros("lse", DType::kF32, parts.front().lse.shape));
  const int64_t rows = kernels::plan::ElementsOf(result.lse.shape);
  const int64_t size = rows == 0 ? 0 : first.shape.back();
  std::vector<float> values(size);
  std::vector<float> total;
  for (int64_t row = 0; row < rows; ++row) {
    const double lse = MergedLse(parts, row);
    total.assign(size, 0);
    for (const PartialResult& part : parts) {
      if (LseOf(part, row) == -INFINITY) continue;  // It saw no key, whatever its output holds.
      const auto weight = static_cast<float>(std::exp(LseOf(part, row) - lse));
      const DType dtype = part.output.dtype;
      kernels::Widen(dtype, &part.output.data[row * size * SizeOf(dtype)], size, values.data());
      for (int64_t d = 0; d < size; ++d) total[d] += weight * values[d];
    }
    kernels::Narrow(total.data(), size, out, &result.output.data[row * size * SizeOf(out)]);
    reinterpret_cast<float*>(result.lse.data.data())[row] = static_cast<float>(lse);
  }
  return result;
}

}  // namespace sardine
