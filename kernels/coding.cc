#include "kernels/coding.h"

#include <cmath>

#include "kernels/dtype.h"

namespace sardine::kernels {
namespace {

// Ties go to the even code. A normal number has 4 significant bits, and none is below 2^-6.
float NearestE4M3(float x) {
  int exponent = 0;
  std::frexp(x, &exponent);
  const int last_place = std::max(exponent, -5) - 4;
  return std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
}

}  // namespace

CodedRows::CodedRows(const Coding& coding, int inputs, int count) {
  const int64_t groups = CeilDiv(inputs, kQuantizedGroup);
  const int64_t blocks = int64_t{coding.Spans(static_cast<int>(groups))} * coding.SpanBlocks();
  codes_.resize(count * groups * kQuantizedGroup);
  factors_.resize(count * blocks * 2);
  subscales_.resize(count * groups);
  for (int64_t i = 0; i < count; ++i) {
    rows_.push_back({&codes_[i * groups * kQuantizedGroup],
                     reinterpret_cast<std::byte*>(&factors_[2 * i * blocks]),
                     reinterpret_cast<std::byte*>(&factors_[(2 * i + 1) * blocks]),
                     &subscales_[i * groups]});
  }
}

std::vector<float> AsFp8Inputs(std::span<const float> row) {
  std::vector<float> rounded;
  rounded.reserve(row.size());
  while (!row.empty()) {
    const std::span<const float> group = row.first(std::min<size_t>(row.size(), kFp8Group));
    float peak = kLeastFp8Peak;
    for (const float x : group) peak = std::fmax(peak, std::abs(x));
    for (const float x : group) {
      rounded.push_back(NearestE4M3(x * (kLargestE4M3 / peak)) * (peak / kLargestE4M3));
    }
    row = row.subspan(group.size());
  }
  return rounded;
}

float FactorAt(const Coding& coding, const std::byte* factors, int block) {
  float factor = 0;
  Widen(coding.scale_type, factors + int64_t{block} * SizeOf(coding.scale_type), 1, &factor);
  return factor;
}

void DecodeRow(const Coding& coding, const CodedRow& row, std::span<const int32_t> order,
               std::span<float> out) {
  const std::array<int8_t, 16> table = TableOf(coding.levels);
  const auto level_of = [&](uint8_t code) {
    if (coding.levels == Levels::kE4M3) return FromE4M3(code);
    return static_cast<float>(coding.is_table() ? table[code] : code - coding.zero);
  };
  const auto size = static_cast<int>(out.size());
  for (int first = 0; first < size; first += kHalfGroup) {
    const int block = first / coding.block;
    const float offset = FactorAt(coding, row.offsets, block);
    const float zero_point = coding.offsets == Offsets::kZeroPoint ? offset : 0;
    const Factors factors =
        FactorsOf(coding, FactorAt(coding, row.scales, block), offset,
                  row.subscales[first / kQuantizedGroup], first / kHalfGroup % 2);
    for (int i = first; i < std::min(size, first + kHalfGroup); ++i) {
      out[order.empty() ? i : order[i]] =
          (level_of(row.codes[i]) - zero_point) * factors.scale - factors.minimum;
    }
  }
}

}  // namespace sardine::kernels
