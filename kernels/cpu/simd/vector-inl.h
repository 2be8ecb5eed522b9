// The vocabulary of the kernels: a vector, loads that widen, the exponential, and the register
// tile.
#if defined(SARDINE_SIMD_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_VECTOR_INL_H_
#undef SARDINE_SIMD_VECTOR_INL_H_
#else
#define SARDINE_SIMD_VECTOR_INL_H_
#endif

#include "base/portable_math.h"
#include "hwy/highway.h"
#include "kernels/cpu/simd/kernel_set.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define SARDINE_UNROLL _Pragma("GCC unroll 24")
#define SARDINE_UNROLL_8 _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;
using F16 = hwy::float16_t;
using Bf16 = hwy::bfloat16_t;

inline constexpr int kLanes = hn::MaxLanes(Floats());
static_assert(kMaxLanes % kLanes == 0 && kPageTokens % kLanes == 0);

// kSums is how many registers a tile spends on its sums.
#if HWY_TARGET == HWY_AVX3
inline constexpr std::string_view kTargetName = "avx512";
inline constexpr int kSums = 24;
#elif HWY_TARGET == HWY_AVX2
inline constexpr std::string_view kTargetName = "avx2";
inline constexpr int kSums = 12;
#elif HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
inline constexpr std::string_view kTargetName = "portable";
inline constexpr int kSums = 12;
#else
inline constexpr std::string_view kTargetName = "neon";
inline constexpr int kSums = 24;
#endif

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Vec Splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE Vec LoadVec(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE Vec LoadVec(const F16* from) {
  const Vec wide = hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<F16, Floats>(), from));
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // On these targets Highway takes infinity and NaN for the numbers from 65,536 on.
  return hn::IfThenElse(hn::Abs(wide) < Splat(65536), wide,
                        Splat(std::numeric_limits<float>::quiet_NaN()));
#else
  return wide;
#endif
}
HWY_INLINE Vec LoadVec(const Bf16* from) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<Bf16, Floats>(), from));
}
HWY_INLINE Vec LoadVec(const int8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), from);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
}
HWY_INLINE void StoreVec(Vec v, float* to) { hn::StoreU(v, Floats(), to); }

// a * b + c and c - a * b, rounded once. Highway's portable targets would round twice.
HWY_INLINE Vec Fma(Vec a, Vec b, Vec c) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  std::array<std::array<float, kLanes>, 3> lanes;
  StoreVec(a, lanes[0].data());
  StoreVec(b, lanes[1].data());
  StoreVec(c, lanes[2].data());
  for (int i = 0; i < kLanes; ++i) lanes[2][i] = PortableFma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return LoadVec(lanes[2].data());
#else
  return hn::MulAdd(a, b, c);
#endif
}
HWY_INLINE Vec NegFma(Vec a, Vec b, Vec c) { return Fma(hn::Neg(a), b, c); }

// From -127 to 127. Adding the rounder and taking it away again rounds ties to even on any target.
HWY_INLINE void StoreVec(Vec v, int8_t* to) {
  const Vec rounder = Splat(0x1.8p23F);
  const Vec whole = (hn::Min(hn::Max(v, Splat(-127)), Splat(127)) + rounder) - rounder;
  const hn::Rebind<int8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(hn::RebindToSigned<Floats>(), whole)), bytes, to);
}

// Rounds to nearest here, and leaves Highway only the dropping of the low halves.
HWY_INLINE void StoreVec(Vec v, Bf16* to) {
  const auto bits = hn::BitCast(Words(), v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::And(bits + odd + hn::Set(Words(), 0x7FFF), hn::Set(Words(), 0xFFFF0000));
  const Vec exact = hn::IfThenElse(hn::IsNaN(v), Splat(std::numeric_limits<float>::quiet_NaN()),
                                   hn::BitCast(Floats(), rounded));
  const hn::Rebind<Bf16, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, exact), halves, to);
}

HWY_INLINE void StoreVec(Vec v, F16* to) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  std::array<float, kLanes> lanes;  // Highway's own conversion truncates on these targets.
  StoreVec(v, lanes.data());
  Narrow(lanes.data(), kLanes, DType::kF16, to);
#else
  const hn::Rebind<F16, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, v), halves, to);
#endif
}

// The first `count` lanes, or all if there are fewer. A row's tail goes through the same
// arithmetic as its body.
HWY_INLINE Vec LoadUpTo(const float* from, int64_t count, float fill = 0) {
  if (HWY_LIKELY(count >= kLanes)) return LoadVec(from);
  std::array<float, kLanes> lanes;
  lanes.fill(fill);
  std::copy_n(from, count, lanes.data());
  return LoadVec(lanes.data());
}

HWY_INLINE void StoreUpTo(Vec v, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return StoreVec(v, to);
  std::array<float, kLanes> lanes;
  StoreVec(v, lanes.data());
  std::copy_n(lanes.data(), count, to);
}

// Adds the upper half to the lower, again and again. Highway's own order differs between targets.
template <typename D = Floats>
HWY_INLINE float SumOf(hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return SumOf<hn::Half<D>>(LowerHalf(half, v) + UpperHalf(half, v));
  }
}

// A sum across a row, in the same order on every target: element i goes to partial sum i % 16, and
// the 16 are then added as in SumOf. So a loop takes kMaxLanes elements at a time, in kParts
// vectors.
inline constexpr int kParts = kMaxLanes / kLanes;
struct RowSum {
  Vec parts[kParts];

  HWY_INLINE RowSum() {
    SARDINE_UNROLL
    for (Vec& part : parts) part = Splat(0);
  }

  // The first steps of Total, which leave one vector.
  HWY_INLINE Vec Folded() const {
    RowSum sum = *this;
    SARDINE_UNROLL
    for (int count = kParts / 2; count > 0; count /= 2) {
      SARDINE_UNROLL
      for (int i = 0; i < count; ++i) sum.parts[i] = sum.parts[i] + sum.parts[i + count];
    }
    return sum.parts[0];
  }

  HWY_INLINE float Total() const { return SumOf(Folded()); }
};

// Calls visit(i, part) for each vector of a row, with the part of a RowSum that it belongs to.
template <typename Visit>
HWY_INLINE void ForEachPart(int64_t size, Visit visit) {
  for (int64_t first = 0; first < size; first += kMaxLanes) {
    SARDINE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      if (first + part * kLanes < size) visit(first + part * kLanes, part);
    }
  }
}

// 2^x for x <= 0, to about 2e-7. Exactly 1 at 0, and NaN for NaN. It is 0 below -100, which keeps
// subnormal numbers, slow on some processors, out of the products that follow.
HWY_INLINE Vec Exp2(Vec x) {
  // Adding this rounds x to an integer n, and leaves n + 127 in the low bits.
  const Vec rounder = Splat(0x1.8p23F + 127);
  const Vec rounded = x + rounder;
  const Vec f = x - (rounded - rounder);
  // A minimax fit of 2^f on [-1/2, 1/2].
  Vec p = Fma(Splat(0.00132647272F), f, Splat(0.00967151281F));
  p = Fma(p, f, Splat(0.0555073374F));
  p = Fma(p, f, Splat(0.240222421F));
  p = Fma(p, f, Splat(0.693146978F));
  p = Fma(p, f, Splat(1));
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded)));
  return hn::IfThenZeroElse(x < Splat(-100), p * power);
}

// R rows by C vectors of sums, in registers. Matrix products, scores and weighted values are all
// made here. Each sum is one chain of multiply-adds in the order of k, whatever R and C are, which
// is why a row's bits do not depend on its company.
template <int R, int C>
struct Tile {
  Vec sums[R][C];

  // GCC would make an implicit one without the target's features, which NEON's vectors need.
  HWY_INLINE Tile() {}

  HWY_INLINE void Clear() {
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) sums[i / C][i % C] = Splat(0);
  }

  HWY_INLINE void Load(const float* from, int64_t stride) {
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      sums[i / C][i % C] = LoadVec(from + i / C * stride + i % C * kLanes);
    }
  }

  HWY_INLINE void Store(float* to, int64_t stride) const {
    SARDINE_UNROLL
    for (int i = 0; i < R * C; ++i) {
      StoreVec(sums[i / C][i % C], to + i / C * stride + i % C * kLanes);
    }
  }

  // sums[r][c] += a[r * stride + k] * b(k, c). The shorter side is the one held in registers.
  template <typename B>
  HWY_INLINE void Step(const float* a, int64_t stride, const B& b, int64_t k) {
    if constexpr (C <= R) {
      Vec held[C];
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) held[c] = b(k, c);
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = Splat(a[r * stride + k]);
        SARDINE_UNROLL
        for (int c = 0; c < C; ++c) sums[r][c] = Fma(x, held[c], sums[r][c]);
      }
    } else {
      Vec held[R];
      SARDINE_UNROLL
      for (int r = 0; r < R; ++r) held[r] = Splat(a[r * stride + k]);
      SARDINE_UNROLL
      for (int c = 0; c < C; ++c) {
        const Vec y = b(k, c);
        SARDINE_UNROLL
        for (int r = 0; r < R; ++r) sums[r][c] = Fma(held[r], y, sums[r][c]);
      }
    }
  }
};

// Calls Op::Run<rows>(args...) for rows from 1 to kTileRows.
template <typename Op, int R = kTileRows, typename... Args>
HWY_INLINE void WithRows(int rows, Args&&... args) {
  if constexpr (R > 1) {
    if (rows < R) return WithRows<Op, R - 1>(rows, std::forward<Args>(args)...);
  }
  Op::template Run<R>(std::forward<Args>(args)...);
}

// Calls Op::Run<count>(the first, args...) for even tiles of up to Op::kRows of a list of rows.
template <typename Op, typename... Args>
HWY_INLINE void WithListedRows(std::span<const int32_t> rows, const Args&... args) {
  for (auto left = static_cast<int>(rows.size()); left > 0;) {
    const int count = left <= Op::kRows ? left : CeilDiv(left, CeilDiv(left, Op::kRows));
    WithRows<Op, Op::kRows>(count, rows.last(left).data(), args...);
    left -= count;
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
