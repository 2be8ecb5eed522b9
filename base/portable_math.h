// What the C library has, with the same bits on every machine. The library's own last bit depends
// on its release and on the processor, so nothing that an answer depends on may call those. These
// use only operations whose result IEEE 754 fixes.
#pragma once

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <span>

#if defined(__FAST_MATH__) || FLT_EVAL_METHOD != 0
#error "Sardine's answers depend on IEEE 754 arithmetic, with each operation rounded to its type."
#endif

namespace sardine {

// Each works with about 100 bits, so its result is the nearest double in all but the rarest cases.
// Zeros, infinities and NaN give what they give in C. A call takes about a microsecond.
double PortableExp(double x);
double PortableLog(double x);
double PortablePow(double x, double y);

// Within 0.50001 of the last place, however large the angle, and NaN unless it is finite. Either
// output may be in the angles' place.
void PortableSinCos(std::span<const float> radians, float* sines, float* cosines);

// std::fma, which takes the C library a hundred times as long where the processor lacks it.
inline float PortableFma(float a, float b, float c) {
#ifndef __FP_FAST_FMAF
  // The product is exact. Rounding the sum twice is harmless, unless the first rounding is inexact
  // and lands midway between two floats. Subnormal floats have their midpoints elsewhere.
  const double product = static_cast<double>(a) * b;
  const double sum = product + c;
  const bool may_be_midway =
      (std::bit_cast<uint64_t>(sum) & 0x1FFFFFFF) == 0x10000000 || std::abs(sum) < FLT_MIN;
  if (!may_be_midway || (sum - product == c && sum - c == product)) [[likely]] {
    return static_cast<float>(sum);
  }
#endif
  return std::fma(a, b, c);
}

}  // namespace sardine
