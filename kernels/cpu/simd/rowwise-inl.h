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
  RowSum sum;
  RowSum squares;
  ForEachPart(size, [&](int64_t i, int part) HWY_ATTR {
    Vec x = LoadUpTo(residual + i, size - i);
    if (delta != nullptr) {
      x = x + LoadUpTo(delta + i, size - i);
      StoreUpTo(x, residual + i, size - i);
    }
    sum.parts[part] = sum.parts[part] + x;
    squares.parts[part] = Fma(x, x, squares.parts[part]);
  });
  // The variance takes a pass of its own: from the sums above it would be lost under a large mean.
  const float mean = norm.centered ? sum.Total() / static_cast<float>(size) : 0;
  if (norm.centered) {
    squares = RowSum();
    ForEachPart(size, [&](int64_t i, int part) HWY_ATTR {
      const Vec x = LoadUpTo(residual + i, size - i, mean) - Splat(mean);
      squares.parts[part] = Fma(x, x, squares.parts[part]);
    });
  }
  const Vec scale = Splat(1 / std::sqrt(squares.Total() / static_cast<float>(size) + norm.epsilon));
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
  constexpr int64_t kBlock = 32 * kMaxLanes;
  const Vec shifts = Splat(shift);
  const Vec scales = Splat(scale * kLog2E);
  const int64_t whole = std::ssize(x) / kBlock * kBlock;
  double total = 0;
  for (int64_t block = 0; block < whole; block += kBlock) {
    RowSum sum;
    for (int64_t i = block; i < block + kBlock; i += kMaxLanes) {
      SARDINE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const Vec weight = Exp2((LoadVec(&x[i] + part * kLanes) - shifts) * scales);
        StoreVec(weight, out + i + part * kLanes);
        sum.parts[part] = sum.parts[part] + weight;
      }
    }
    total += sum.Total();
  }
  const std::span<const float> tail = x.subspan(whole);
  RowSum sum;
  ForEachPart(std::ssize(tail), [&](int64_t i, int part) HWY_ATTR {
    const Vec weight =
        Exp2((LoadUpTo(&tail[i], std::ssize(tail) - i, -kInfinity) - shifts) * scales);
    StoreUpTo(weight, out + whole + i, std::ssize(tail) - i);
    sum.parts[part] = sum.parts[part] + weight;
  });
  return total + sum.Total();
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
