#include "kernels/random_codes.h"

#include <cmath>

#include "kernels/dtype.h"

namespace sardine::kernels {
namespace {

// About the largest magnitude of a level times a subscale.
float LargestProduct(const Coding& coding) {
  constexpr std::array<float, 5> kSubscales = {1, 128, 128, 16, 256};
  constexpr std::array<float, 4> kLevels = {0, 128, 12, 256};
  const float level = coding.levels == Levels::kLinear ? static_cast<float>(1 << coding.bits)
                                                       : kLevels[static_cast<int>(coding.levels)];
  return level * kSubscales[static_cast<int>(coding.subscales)];
}

// An 8-bit float that would be NaN loses a bit.
uint32_t WithoutNan(uint32_t byte) { return (byte & 0x7F) == 0x7F ? byte - 1 : byte; }

}  // namespace

std::vector<NamedCoding> SampleCodings() {
  using enum Levels;
  using enum DType;
  constexpr Offsets kMinimum = Offsets::kMinimum;
  constexpr Offsets kZeroPoint = Offsets::kZeroPoint;
  return {{"q8_0", codings::kQ8},
          {"q4_0", codings::kQ4},
          {"q5_0", codings::kQ5},
          {"q5_1", {kLinear, 5, 0, 32, kF16, kMinimum}},
          {"q2_k", codings::kQ2K},
          {"q3_k", codings::kQ3K},
          {"q4_k", codings::kQ4K},
          {"q5_k", codings::kQ5K},
          {"q6_k", codings::kQ6K},
          {"iq4_xs", {kIq4, 4, 0, 256, kF16, {}, Subscales::kOne}},
          {"mxfp4", {kE2M1, 4, 0, 32, kBf16}},
          {"nvfp4", {kE2M1, 4, 0, kWholeRow, kF32, {}, Subscales::kTwoE4M3, /*divides=*/true}},
          {"awq", codings::kAwq},
          {"int8_by_96", {kLinear, 8, 128, 96, kBf16, kZeroPoint}},
          {"int8_by_16", {kLinear, 8, 128, 16, kF32}},
          {"int8_by_16_with_zeros", {kLinear, 8, 128, 16, kF32, kZeroPoint}},
          {"fp8", {kE4M3, 8, 0, 128, kF32}},
          {"fp8_by_16", {kE4M3, 8, 0, 16, kBf16}}};
}

void FillRandomly(const Coding& coding, int inputs, uint64_t seed, const CodedRow& row) {
  uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15;
  const auto next = [&state] {  // Knuth's MMIX, whose high bits are the good ones.
    state = state * 6364136223846793005 + 1442695040888963407;
    return static_cast<uint32_t>(state >> 48);
  };
  const uint32_t highest = (1 << coding.bits) - 1;
  for (int i = 0; i < inputs; ++i) {
    row.codes[i] = coding.levels == Levels::kE4M3 ? WithoutNan(next() >> 8) : next() & highest;
  }
  for (int group = 0; coding.has_subscales() && group * kQuantizedGroup < inputs; ++group) {
    const uint32_t bits = next();
    row.subscales[group] = coding.subscales == Subscales::kTwoE4M3
                               ? WithoutNan(bits >> 8) << 8 | WithoutNan(bits & 0xFF)
                               : bits;
  }
  const float unit = std::sqrt(3 / static_cast<float>(inputs)) / LargestProduct(coding);
  const int64_t size = SizeOf(coding.scale_type);
  for (int block = 0; block < CeilDiv(inputs, coding.block); ++block) {
    const float scale = unit * (1 + static_cast<float>(next()) * 0x1p-16F);
    const float stored = coding.divides ? 1 / scale : scale;
    const float offset = coding.offsets == Offsets::kZeroPoint
                             ? static_cast<float>(static_cast<int>(next() & highest) - coding.zero)
                             : scale * static_cast<float>(next() & highest) / 4;
    Narrow(&stored, 1, coding.scale_type, row.scales + block * size);
    if (coding.has_offsets()) Narrow(&offset, 1, coding.scale_type, row.offsets + block * size);
  }
}

}  // namespace sardine::kernels
