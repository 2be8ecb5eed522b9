// The vocabulary of the int16 kernels: rounding a block, and the register tile. See
// kernels/int16.h.
#if defined(SARDINE_SIMD_INT16_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_INT16_INL_H_
#undef SARDINE_SIMD_INT16_INL_H_
#else
#define SARDINE_SIMD_INT16_INL_H_
#endif

#include "kernels/cpu/simd/vector-inl.h"
#include "kernels/int16.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Ints>;

// Memory that is asked for ahead goes to the L1 cache, which is a tenth faster on Zen 5, or to L2,
// for processors like Zen 3 whose L1 cannot hold it beside what is in use.
inline constexpr int kAheadLocality = HWY_TARGET == HWY_AVX3 ? 3 : 2;

HWY_INLINE BlockSize SizeOfBlock(const float* x, int size, float factor) {
  RowSum squares;
  Vec largest = Splat(0);
  for (int i = 0; i < size; i += kMaxLanes) {
    SARDINE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = i + part * kLanes;
      if (at >= size) break;
      const Vec some = LoadUpTo(x + at, size - at) * Splat(factor);
      largest = hn::Max(largest, hn::Abs(some));
      squares.parts[part] = Fma(some, some, squares.parts[part]);
    }
  }
  return {hn::GetLane(hn::MaxOfLanes(Floats(), largest)), squares.Total()};
}

HWY_INLINE float ScaleOfBlock(const float* x, int size, float largest = kLargestInt16,
                              float longest = kLongestInt16Block) {
  return Int16ScaleOf([&](float factor) HWY_ATTR { return SizeOfBlock(x, size, factor); }, largest,
                      longest);
}

// The addition rounds x * inverse to the nearest integer, and leaves it in the low bits.
HWY_INLINE void StoreRounded(Vec x, Vec inverse, int16_t* to) {
  const hn::Rebind<uint16_t, Floats> halves;
  const auto bits = hn::BitCast(Words(), Fma(x, inverse, Splat(0x1.8p23F)));
  hn::StoreU(hn::TruncateTo(halves, bits), halves, reinterpret_cast<uint16_t*>(to));
}

// `to` has room for whole vectors, and gets a zero after an odd number of elements.
HWY_INLINE void RoundBlock(const float* x, int size, float scale, int16_t* to) {
  const Vec inverse = Splat(Int16Inverse(scale));
  for (int i = 0; i < size; i += kLanes) StoreRounded(LoadUpTo(x + i, size - i), inverse, to + i);
  if (size % 2 == 1) to[size] = 0;
}

// In memory a 32-bit lane is two neighbouring terms of one sum. A tile multiplies a vector of such
// pairs by one pair in all lanes, and adds both products of each lane to its sum.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

inline constexpr bool kMayHaveVnni = true;

HWY_INLINE IntVec LoadPairs(const int16_t* from) {
  return hn::BitCast(Ints(), hn::LoadU(hn::Repartition<int16_t, Floats>(), from));
}

// In assembly, VNNI needs no target of its own, and the compiler cannot regroup the additions,
// which would take more registers than there are.
template <bool Vnni>
HWY_INLINE IntVec AddProducts(IntVec sums, IntVec pairs, IntVec pair) {
  if constexpr (!Vnni) {
    IntVec both = sums;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums.raw), "=&v"(both.raw)
        : "v"(pairs.raw), "v"(pair.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(pairs.raw), "v"(pair.raw));
  } else {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(pairs.raw), "x"(pair.raw));
  }
  return sums;
}

// The same for two sums. On Zen 3 this order keeps the ports 6% busier than one after the other.
HWY_INLINE void AddBothProducts(IntVec* sums, const IntVec* pairs, IntVec pair) {
  IntVec first = pair;
  asm("vpmaddwd %3, %4, %2\n\tvpmaddwd %3, %5, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
      : "+v"(sums[0].raw), "+v"(sums[1].raw), "=&v"(first.raw), "+v"(pair.raw)
      : "v"(pairs[0].raw), "v"(pairs[1].raw));
}

#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

inline constexpr bool kMayHaveVnni = false;

HWY_INLINE IntVec LoadPairs(const int16_t* from) {
  std::array<int32_t, kLanes> lanes;
  std::memcpy(lanes.data(), from, sizeof(lanes));
  return hn::LoadU(Ints(), lanes.data());
}

template <bool Vnni>
HWY_INLINE IntVec AddProducts(IntVec sums, IntVec pairs, IntVec pair) {
  const auto low = [](IntVec v) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
  return sums + low(pairs) * low(pair) + hn::ShiftRight<16>(pairs) * hn::ShiftRight<16>(pair);
}

#else

inline constexpr bool kMayHaveVnni = false;

// NEON has no such instruction, so the pairs' first terms move to the lower half of the register.
HWY_INLINE IntVec LoadPairs(const int16_t* from) {
  const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  return IntVec(vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s16(vld1q_s16(from)), order)));
}

template <bool Vnni>
HWY_INLINE IntVec AddProducts(IntVec sums, IntVec pairs, IntVec pair) {
  const int16x8_t terms = vreinterpretq_s16_s32(pairs.raw);
  const int16x8_t factors = vreinterpretq_s16_s32(pair.raw);
  const int32x4_t first = vmlal_laneq_s16(sums.raw, vget_low_s16(terms), factors, 0);
  return IntVec(vmlal_high_laneq_s16(first, terms, factors, 1));
}

#endif

HWY_INLINE IntVec SplatPair(const int16_t* from) {
  int32_t pair = 0;
  std::memcpy(&pair, from, sizeof(pair));
  return hn::Set(Ints(), pair);
}

// As Tile, but the sums are exact, and a step adds two terms to each.
template <bool Vnni, int R, int C>
struct Int16Tile {
  IntVec sums[R][C];

  HWY_INLINE Int16Tile() {
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) sums[i / C][i % C] = hn::Zero(Ints());
  }

  HWY_INLINE Vec Sum(int r, int c) const { return hn::ConvertTo(Floats(), sums[r][c]); }

  // sums[r][c] += the pair at a + r * stride, times the pairs at b(c).
  template <typename B>
  HWY_INLINE void Step(const int16_t* a, int64_t stride, const B& b) {
    if constexpr (C <= R) {
      IntVec held[C];
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) held[c] = LoadPairs(b(c));
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        const IntVec pair = SplatPair(a + r * stride);
#if HWY_TARGET == HWY_AVX2
        if constexpr (!Vnni && C == 2) {
          AddBothProducts(sums[r], held, pair);
          continue;
        }
#endif
        SARDINE_UNROLL
        for (int c = 0; c < C; ++c) sums[r][c] = AddProducts<Vnni>(sums[r][c], held[c], pair);
      }
    } else {
      IntVec held[R];
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) held[r] = SplatPair(a + r * stride);
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) {
        const IntVec pairs = LoadPairs(b(c));
        SARDINE_UNROLL
        for (int r = 0; r < R; ++r) sums[r][c] = AddProducts<Vnni>(sums[r][c], pairs, held[r]);
      }
    }
  }
};

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
