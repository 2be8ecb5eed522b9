// The CPU's default arithmetic: 16-bit integers in scaled blocks.
//
// A block is scaled so that each element fits in 16 bits, and its Euclidean length stays under
// 2^15.5 once it is rounded. By the Cauchy-Schwarz inequality, the sum of the products of two such
// blocks then fits in 32 bits. So it is exact, in any order and with any instruction.
//
// This is the scalar specification. kernels/cpu/simd/int16-inl.h gives the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "kernels/quantize.h"
#include "sardine/types.h"

namespace sardine::kernels {

inline constexpr float kLargestInt16 = 32767;
// Rounding adds at most 16 to the length of 1,024 elements, and 46,340^2 < 2^31.
inline constexpr float kLongestInt16Block = 46320;

// A cached value has a scale of its own, so nothing bounds the length of a column of values. There
// the elements are bounded instead, and so is the sum of the weights that they meet in a tile of 64
// keys. Rounding adds at most 32 to that sum.
inline constexpr float kLargestInt16Value = 16383;
inline constexpr float kInt16WeightsSum = 131000;
static_assert(double{kLargestInt16Value} * (kInt16WeightsSum + 33) < 0x1p31);

// No scale is smaller, so that each has an inverse and no product with one is subnormal.
inline constexpr float kLeastInt16Scale = 0x1p-120F;

// Of a block's elements, each times some factor. Element i adds its square to partial sum i % 16 by
// a fused multiply-add, and the upper half of those is added to the lower until one is left.
struct BlockSize {
  float largest = 0;
  float squares = 0;
};

// The least scale that keeps the elements within `largest`, and the length within its limit. It is
// 0 for zeros, and NaN if an element is not finite. `measure` gives the BlockSize for a factor.
template <typename Measure>
inline __attribute__((always_inline)) float Int16ScaleOf(Measure measure, float largest,
                                                         float longest) {
  float undo = 1;
  BlockSize size = measure(1.0F);
  if (!(size.squares > 0x1p-64F && size.squares < 0x1p120F)) [[unlikely]] {
    undo = size.squares < 1 ? 0x1p-80F : 0x1p80F;
    size = measure(1 / undo);
    if (!std::isfinite(size.squares)) return std::numeric_limits<float>::quiet_NaN();
    if (size.largest == 0) return 0;
  }
  const float scale =
      std::max(size.largest * (1 / largest), std::sqrt(size.squares) * (1 / longest));
  return std::max(scale * undo, kLeastInt16Scale);
}

// Weights keep their scales in bf16, rounded up. Where they were bf16 themselves the scale is a
// power of two, which leaves all but the smallest of them exact.
inline float Int16WeightScale(float least, DType stored) {
  if (std::isnan(least)) return least;
  const uint32_t dropped = stored == DType::kBf16 ? 0x7FFFFF : 0xFFFF;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(least) + dropped) & ~dropped);
}

// What an element is multiplied by, before it is rounded once to the nearest integer.
inline float Int16Inverse(float scale) { return scale > 0 ? 1 / scale : 0; }

// Some tokens have an input thousands of times the others, which would leave its block's other
// elements only a few bits. Such an input counts as zero in its block, and is multiplied in f32.
struct Outliers {
  static constexpr int kMost = 4;
  // A block has one if its scale is so many powers of two above the geometric mean of the others',
  // or above the least of them.
  static constexpr int kAboveMean = 3;
  static constexpr int kAboveLeast = 6;

  int count = 0;
  std::array<int32_t, kMost> inputs;  // In the order in which they were found.
  std::array<float, kMost> values;
};

// Block b of `row` has its scale at scales[b * stride], which is lowered to suit what is left of
// it. `scale_of` gives a block's scale.
Outliers TakeOutliers(std::span<const float> row, float* scales, int64_t stride,
                      float (*scale_of)(std::span<const float> block));

// Each replaces a row by what it stands for once it is rounded, in blocks of kInt16Block.
void RoundInputsToInt16(std::span<float> row);
void RoundWeightsToInt16(std::span<float> row, DType stored);

}  // namespace sardine::kernels
