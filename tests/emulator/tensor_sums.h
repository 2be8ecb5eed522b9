// How tensor cores add.
#pragma once

#include <bit>
#include <cstdint>

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// After the leading one. Ada's and Hopper's have been measured to keep no more, though the ISA
// promises single precision.
inline constexpr int kFp8SumBits = 13;

// The ISA does not say how the sum is rounded. Real tensor cores have been measured to truncate,
// which loses more than rounding does, so this truncates too.
template <int Bits = 23>
float AddTruncating(float a, float b) {
  constexpr uint64_t kKept = ~uint64_t{0} << (52 - Bits);
  const double sum = static_cast<double>(a) + b;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & kKept));
}

// For Mishap::kWrongSums.
inline void MakeWrong(Lanes<float>& sums) {
  for (float& sum : sums) sum = 1 - sum;
}

}  // namespace sardine::emulator
