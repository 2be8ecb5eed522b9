// A query, a key or a value as f16 elements times 2^exponent, so that every finite f32 fits. The
// exponent is 0 wherever f16 serves as it is, and attention skips the scaling of such a tile.
#pragma once

#include "kernels/cuda/elements.cuh"

namespace sardine::kernels::gpu {

// For -126 to 127.
__device__ __forceinline__ float PowerOfTwo(int exponent) {
  return __int_as_float((exponent + 127) << 23);
}

// For a vector with this largest magnitude. It is from -126 to 114, even for NaN. A small vector
// is raised only to about 1, so that its product with a huge one stays within f32.
__device__ __forceinline__ int ExponentOf(float largest) {
  const int own = (__float_as_int(largest) >> 23 & 0xFF) - 127;
  if (largest > 65504) return own - 14;
  return largest > 0 && largest < 0x1p-8F ? max(own, -126) : 0;
}

// A value is never raised. Its weight would be lowered as much, and could vanish from the sum of
// the weights, where it still counts in full.
__device__ __forceinline__ int ExponentOf(float largest, bool is_value) {
  const int exponent = ExponentOf(largest);
  return is_value ? max(exponent, 0) : exponent;
}

// The largest magnitude of a vector that a warp shares, or infinity if it has a NaN.
// `for_each(use)` calls use(d, element) for the lane's own.
template <typename ForEach>
__device__ __forceinline__ float LargestOf(ForEach for_each) {
  float largest = 0;
  for_each([&](int /*d*/, float x) { largest = isnan(x) ? kInfinity : fmaxf(largest, fabsf(x)); });
  return ReduceLanes(largest, Larger());
}

}  // namespace sardine::kernels::gpu
