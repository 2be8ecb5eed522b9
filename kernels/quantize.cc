// Every weight of a model passes through here at start-up, so it is written on vectors. They are
// the compiler's own, which give the same bits on every processor.
#include "kernels/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/dtype.h"

namespace sardine::kernels {
namespace {

using Float4 = float __attribute__((vector_size(16)));
using WeightGroup = std::array<Float4, kQuantizedGroup / 4>;

// Adding this rounds to the nearest integer, and leaves it in the low bits.
constexpr float kRounder = 0x1.8p23F;
// A group with no weight as large as this counts as zeros, so that its scale has an inverse.
constexpr float kLeastWeight = 0x1p-100F;

Float4 Lesser(Float4 a, Float4 b) { return a < b ? a : b; }
Float4 Greater(Float4 a, Float4 b) { return a > b ? a : b; }
Float4 Clamp(Float4 x, float lowest, float highest) {
  return Lesser(Greater(x, Float4{} + lowest), Float4{} + highest);
}
float Total(Float4 x) { return (x[0] + x[2]) + (x[1] + x[3]); }

// The weight of the largest magnitude, or NaN if any is not finite.
float Extreme(const WeightGroup& group) {
  Float4 low = {};
  Float4 high = {};
  Float4 zeros = {};
  for (const Float4& x : group) {
    low = Lesser(low, x);
    high = Greater(high, x);
    zeros += x * 0;
  }
  const float lowest = std::min(std::min(low[0], low[1]), std::min(low[2], low[3]));
  const float highest = std::max(std::max(high[0], high[1]), std::max(high[2], high[3]));
  return (highest > -lowest ? highest : lowest) + Total(zeros);
}

// Tries several places for the extreme weight on the grid, fits a scale to each set of integers by
// least squares, and returns the scale that leaves the least error.
float SearchInt4Scale(WeightGroup group, float extreme) {
  for (Float4& x : group) x *= 1 / extreme;
  float best_fit = 0;
  float best_scale = 0;
  for (const float place : {-8.0F, -8.8F, -8.4F, -7.7F, -7.4F, -7.1F, -6.8F}) {
    Float4 products = {};
    Float4 squares = {};
    for (const Float4& x : group) {
      const Float4 rounded = Clamp(x * place, -8, 7) + kRounder - kRounder;
      products += x * rounded;
      squares += rounded * rounded;
    }
    const float scale = Total(products) / Total(squares);
    const float fit = scale * Total(products);
    best_scale = fit > best_fit ? scale : best_scale;
    best_fit = std::max(fit, best_fit);
  }
  return best_scale * extreme;
}

float NearestBf16(float x) {
  uint16_t stored = 0;
  Narrow(&x, 1, DType::kBf16, &stored);
  return std::bit_cast<float>(uint32_t{stored} << 16);
}

// Returns the scale.
float QuantizeGroup(bool int4, const WeightGroup& group, uint8_t* codes) {
  const uint8_t zero = int4 ? 8 : 128;
  const float extreme = Extreme(group);
  if (std::isnan(extreme) || std::abs(extreme) < kLeastWeight) {
    std::fill_n(codes, kQuantizedGroup, zero);
    return std::isnan(extreme) ? NAN : 0;
  }
  const float scale = NearestBf16(int4 ? SearchInt4Scale(group, extreme) : extreme / -127);
  const float lowest = int4 ? -8 : -127;
  const float highest = int4 ? 7 : 127;
  WeightGroup rounded;
  for (size_t i = 0; i < group.size(); ++i) {
    rounded[i] = Clamp(group[i] * (1 / scale), lowest, highest) + kRounder;
  }
  const auto bits = std::bit_cast<std::array<uint32_t, kQuantizedGroup>>(rounded);
  for (int i = 0; i < kQuantizedGroup; ++i) codes[i] = static_cast<uint8_t>(bits[i] + zero);
  return scale;
}

}  // namespace

std::string_view NameOf(Quantization quantization) {
  constexpr std::array kNames = {"none", "int16", "int8", "int4"};
  return kNames[static_cast<int>(quantization)];
}

void QuantizeRow(Quantization quantization, std::span<const float> row, const CodedRow& out) {
  for (size_t first = 0; first < row.size(); first += kQuantizedGroup) {
    WeightGroup group;
    if (row.size() - first >= kQuantizedGroup) {
      std::memcpy(group.data(), &row[first], sizeof(group));
    } else {
      group = {};
      std::memcpy(group.data(), &row[first], row.subspan(first).size_bytes());
    }
    const float scale =
        QuantizeGroup(quantization == Quantization::kInt4, group, out.codes + first);
    Narrow(&scale, 1, DType::kBf16, out.scales + first / kQuantizedGroup * SizeOf(DType::kBf16));
  }
}

}  // namespace sardine::kernels
