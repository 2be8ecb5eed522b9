// Registers that hold two f16 or bf16 numbers, or four in e4m3, the first in the lowest bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/dtype.h"

namespace sardine::emulator {

// An f16's bits, moved to their places in an f32, are its value times 2^-112.
template <DType Type>
float HalfOf(uint32_t pair, int half) {
  const uint32_t bits = half == 0 ? pair << 16 : pair & 0xFFFF0000;
  if constexpr (Type == DType::kBf16) return std::bit_cast<float>(bits);
  const uint32_t size = (bits & 0x7FFFFFFF) >> 3;
  const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(size) * 0x1p112F);
  return std::bit_cast<float>((bits & 0x80000000) | finite | (size >= 0x0F800000 ? 0x7F800000 : 0));
}

template <DType Type>
uint32_t PairOf(float first, float second) {
  const float both[] = {first, second};
  uint32_t pair = 0;
  kernels::Narrow(both, 2, Type, &pair);
  return pair;
}

// Likewise an e4m3's are its value times 2^-120. It has no infinity, and one NaN of each sign.
inline float E4m3Of(uint32_t four, int place) {
  const uint32_t bits = four >> 8 * place;
  const float size =
      (bits & 0x7F) == 0x7F ? NAN : std::bit_cast<float>((bits & 0x7F) << 20) * 0x1p120F;
  return std::bit_cast<float>((bits & 0x80) << 24 | std::bit_cast<uint32_t>(size));
}

// To the nearest, with ties to even, and no further than 448.
inline uint32_t NearestE4m3(float x) {
  if (std::isnan(x)) return 0x7F;
  const float size = std::min(std::abs(x), 448.0F);
  const int exponent = std::max(std::ilogb(std::max(size, 0x1p-20F)), -6);
  const auto steps = static_cast<uint32_t>(std::nearbyint(std::ldexp(size, 3 - exponent)));
  return (std::signbit(x) ? 0x80 : 0) | (8 * (exponent + 6) + steps);
}

}  // namespace sardine::emulator
