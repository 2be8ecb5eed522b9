// Registers that hold two f16 or bf16 numbers, the first in the low half.
#pragma once

#include <bit>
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

}  // namespace sardine::emulator
