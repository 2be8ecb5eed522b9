// Passes over a vocabulary that look only at the elements past a threshold, for the sampler.
#if defined(SARDINE_SIMD_FILTER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_FILTER_INL_H_
#undef SARDINE_SIMD_FILTER_INL_H_
#else
#define SARDINE_SIMD_FILTER_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

inline double SumFrom(std::span<const float> x, float least) {
  // Four chains hide an addition's latency. Their short sums are added up in double.
  constexpr int kChains = 4;
  constexpr int64_t kStep = kChains * kMaxLanes;
  constexpr int64_t kBlock = 16 * kStep;
  const Vec bound = Splat(least);
  const int64_t whole = std::ssize(x) / kStep * kStep;
  double total = 0;
  for (int64_t block = 0; block < whole; block += kBlock) {
    RowSum sums[kChains];
    for (int64_t i = block; i < std::min(whole, block + kBlock); i += kStep) {
      SARDINE_UNROLL
      for (int c = 0; c < kChains * kParts; ++c) {
        const Vec v = LoadVec(&x[i] + c * kLanes);
        Vec& sum = sums[c / kParts].parts[c % kParts];
        sum = sum + hn::IfThenZeroElse(v < bound, v);
      }
    }
    SARDINE_UNROLL
    for (int p = 0; p < kParts; ++p) {
      sums[0].parts[p] =
          (sums[0].parts[p] + sums[1].parts[p]) + (sums[2].parts[p] + sums[3].parts[p]);
    }
    total += sums[0].Total();
  }
  const std::span<const float> tail = x.subspan(whole);
  if (tail.empty()) return total;
  RowSum sum;
  ForEachPart(std::ssize(tail), [&](int64_t i, int part) HWY_ATTR {
    const Vec v = LoadUpTo(&tail[i], std::ssize(tail) - i);
    sum.parts[part] = sum.parts[part] + hn::IfThenZeroElse(v < bound, v);
  });
  return total + sum.Total();
}

inline int32_t FindBetween(std::span<const float> x, float low, float high, int32_t* indices) {
  const auto size = static_cast<int32_t>(x.size());
  const Vec lows = Splat(low);
  const Vec highs = Splat(high);
  int32_t count = 0;
  for (int32_t i = 0; i < size; i += kLanes) {
    const Vec v = LoadUpTo(&x[i], size - i, high);
    const auto found = hn::AndNot(v < lows, v < highs);
    if (HWY_LIKELY(hn::AllFalse(Floats(), found))) continue;
    std::array<uint8_t, 8> bytes = {};
    hn::StoreMaskBits(Floats(), found, bytes.data());
    for (uint32_t bits = bytes[0] | (bytes[1] << 8); bits != 0; bits &= bits - 1) {
      indices[count++] = i + std::countr_zero(bits);
    }
  }
  return count;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
