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
  constexpr int64_t kBlock = 16 * kChains * kLanes;
  const Vec bound = Splat(least);
  const int64_t size = std::ssize(x);
  double total = 0;
  int64_t i = 0;
  for (; i + kBlock <= size; i += kBlock) {
    Tile<1, kChains> tile;
    tile.Clear();
    auto& sums = tile.sums[0];
    for (const float* from = &x[i]; from < &x[i] + kBlock; from += kChains * kLanes) {
      SARDINE_UNROLL
      for (int c = 0; c < kChains; ++c) {
        const Vec v = LoadVec(from + c * kLanes);
        sums[c] = sums[c] + hn::IfThenZeroElse(v < bound, v);
      }
    }
    total += SumOf((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  Vec sum = Splat(0);
  for (; i < size; i += kLanes) {
    const Vec v = LoadUpTo(&x[i], size - i);
    sum = sum + hn::IfThenZeroElse(v < bound, v);
  }
  return total + SumOf(sum);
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
