// Operations on one row: norms, and the sampler's reductions.
#if defined(SARDINE_SIMD_ROWWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ROWWISE_INL_H_
#undef SARDINE_SIMD_ROWWISE_INL_H_
#else
#define SARDINE_SIMD_ROWWISE_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline void AddScaled(const float* x, float scale, int size, float* sum) {
  for (int i = 0; i < size; i += kLanes) {
    const Vec added = LoadUpTo(x + i, size - i);
    StoreUpTo(Fma(added, Splat(scale), LoadUpTo(sum + i, size - i)), sum + i, size - i);
  }
}

inline void AddNorm(float* residual, const float* delta, const Norm& norm, float* out) {
  const int size = norm.weight.width;
  const float* weight = norm.weight[0];
  const float* bias = norm.bias.empty() ? nullptr : norm.bias[0];
  Vec sum = Splat(0);
  Vec squares = Splat(0);
  for (int i = 0; i < size; i += kLanes) {
    Vec x = LoadUpTo(residual + i, size - i);
    if (delta != nullptr) {
      x = x + LoadUpTo(delta + i, size - i);
      StoreUpTo(x, residual + i, size - i);
    }
    sum = sum + x;
    squares = Fma(x, x, squares);
  }
  // The variance takes a pass of its own: from the sums above it would be lost under a large mean.
  const float mean = norm.centered ? SumOf(sum) / static_cast<float>(size) : 0;
  if (norm.centered) {
    squares = Splat(0);
    for (int i = 0; i < size; i += kLanes) {
      const Vec x = LoadUpTo(residual + i, size - i, mean) - Splat(mean);
      squares = Fma(x, x, squares);
    }
  }
  const Vec scale = Splat(1 / std::sqrt(SumOf(squares) / static_cast<float>(size) + norm.epsilon));
  for (int i = 0; i < size; i += kLanes) {
    const Vec normed = (LoadUpTo(residual + i, size - i) - Splat(mean)) * scale;
    Vec y = normed * LoadUpTo(weight + i, size - i);
    if (bias != nullptr) y = y + LoadUpTo(bias + i, size - i);
    StoreUpTo(y, out + i, size - i);
  }
  if (norm.into_residual && residual != out) std::copy_n(out, size, residual);
}

inline float MaxOf(std::span<const float> x) {
  Vec max = Splat(-kInfinity);
  for (int64_t i = 0; i < std::ssize(x); i += kLanes) {
    max = hn::Max(max, LoadUpTo(&x[i], std::ssize(x) - i, -kInfinity));
  }
  // Not MaxOfLanes, which on the portable target never gives -inf.
  std::array<float, kLanes> lanes;
  StoreVec(max, lanes.data());
  return *std::max_element(lanes.begin(), lanes.end());
}

inline bool AllFinite(std::span<const float> x) {
  auto finite = hn::FirstN(Floats(), kLanes);
  for (int64_t i = 0; i < std::ssize(x); i += kLanes) {
    finite = hn::And(finite, hn::IsFinite(LoadUpTo(&x[i], std::ssize(x) - i)));
  }
  return hn::AllTrue(Floats(), finite);
}

inline double ExpSum(std::span<const float> x, float shift, float scale, float* out) {
  // Short sums in f32 are added up in double, so that a long tail of small weights is not lost.
  constexpr int64_t kBlock = 32 * kLanes;
  const int64_t size = std::ssize(x);
  double total = 0;
  for (int64_t block = 0; block < size; block += kBlock) {
    Vec sum = Splat(0);
    for (int64_t i = block; i < std::min(size, block + kBlock); i += kLanes) {
      const Vec below = LoadUpTo(&x[i], size - i, -kInfinity) - Splat(shift);
      const Vec weight = Exp2(below * Splat(scale * kLog2E));
      StoreUpTo(weight, out + i, size - i);
      sum = sum + weight;
    }
    total += SumOf(sum);
  }
  return total;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
