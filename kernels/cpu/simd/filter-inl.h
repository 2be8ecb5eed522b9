// Passes over a vocabulary that look only at the elements past a threshold, for the sampler.
#if defined(SARDINE_SIMD_FILTER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_FILTER_INL_H_
#undef SARDINE_SIMD_FILTER_INL_H_
#else
#define SARDINE_SIMD_FILTER_INL_H_
#endif

#include "kernels/cpu/simd/rowwise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// The logits come from far away, and several streams are faster than one.
inline void Survey(std::span<const float> x, float* maxima) {
  constexpr int kStreams = 6;
  constexpr int64_t kAhead = 256;
  const int64_t each = std::ssize(x) / kSampleBlock / kStreams;
  for (int64_t block = 0; block < each; ++block) {
    Vec largest[kStreams];
    Vec flaws[kStreams];
    SARDINE_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      largest[s] = Splat(-kInfinity);
      flaws[s] = Splat(0);
    }
    for (int64_t i = block * kSampleBlock; i < (block + 1) * kSampleBlock; i += kMaxLanes) {
      SARDINE_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        const float* from = &x[s * each * kSampleBlock + i];
        __builtin_prefetch(from + kAhead);
        SARDINE_UNROLL
        for (int part = 0; part < kParts; ++part) {
          const Vec v = LoadVec(from + part * kLanes);
          largest[s] = hn::Max(largest[s], v);
          flaws[s] = hn::Or(flaws[s], v * Splat(0));  // A NaN's bits cover those of a zero.
        }
      }
    }
    SARDINE_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      maxima[s * each + block] =
          hn::GetLane(hn::MaxOfLanes(Floats(), largest[s])) + SumOf(flaws[s]);
    }
  }
  for (int64_t block = kStreams * each; block * kSampleBlock < std::ssize(x); ++block) {
    const std::span<const float> rest = x.subspan(block * kSampleBlock);
    const std::span<const float> own = rest.first(std::min<size_t>(kSampleBlock, rest.size()));
    maxima[block] = AllFinite(own) ? MaxOf(own) : std::numeric_limits<float>::quiet_NaN();
  }
}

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
  const auto bits_of = [&](Vec v) HWY_ATTR {
    std::array<uint8_t, 8> bytes = {};
    hn::StoreMaskBits(Floats(), hn::AndNot(v < lows, v < highs), bytes.data());
    return uint64_t{bytes[0]} | (kLanes > 8 ? uint64_t{bytes[1]} << 8 : 0);
  };
  const auto list = [&](int32_t first, uint64_t bits) {
    for (; bits != 0; bits &= bits - 1) indices[count++] = first + std::countr_zero(bits);
  };
  int32_t first = 0;
  for (; first + 64 <= size; first += 64) {
    uint64_t bits = 0;
    SARDINE_UNROLL
    for (int i = 0; i < 64; i += kLanes) bits |= bits_of(LoadVec(&x[first] + i)) << i;
    list(first, bits);
  }
  for (; first < size; first += kLanes)
    list(first, bits_of(LoadUpTo(&x[first], size - first, high)));
  return count;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
