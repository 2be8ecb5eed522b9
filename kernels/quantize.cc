#include "kernels/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/base/dtype.h"

namespace sardine {

std::string_view NameOf(Quantization quantization) {
  constexpr std::array kNames = {"none", "int8", "int4"};
  return kNames[static_cast<int>(quantization)];
}

void QuantizeRow(Quantization quantization, std::span<const float> row, int8_t* values,
                 float* scales) {
  const float lowest = quantization == Quantization::kInt4 ? -8 : -127;
  const float highest = quantization == Quantization::kInt4 ? 7 : 127;
  for (size_t first = 0; first < row.size(); first += kQuantizedGroup) {
    const auto group = row.subspan(first, std::min<size_t>(kQuantizedGroup, row.size() - first));
    float largest = 0;
    for (const float x : group) largest = std::abs(x) > std::abs(largest) ? x : largest;
    const bool finite = std::ranges::all_of(group, [](float x) { return std::isfinite(x); });
    float scale = finite ? largest / lowest : NAN;
    uint16_t stored = 0;
    Narrow(&scale, 1, DType::kBf16, &stored);
    Widen(DType::kBf16, &stored, 1, &scale);
    scales[first / kQuantizedGroup] = scale;
    std::fill_n(values + first, kQuantizedGroup, 0);
    for (size_t i = 0; finite && scale != 0 && i < group.size(); ++i) {
      values[first + i] =
          static_cast<int8_t>(std::clamp(std::rint(group[i] / scale), lowest, highest));
    }
  }
}

}  // namespace sardine
