#include "kernels/cpu/integer/integer_kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>
#include <sys/auxv.h>

#include "kernels/cpu/integer/unrolled.h"
#include "kernels/quantize.h"

// NOLINTBEGIN(readability-duplicate-include): the product is compiled once for each target.
namespace sardine::kernels::cpu {
namespace neon {

constexpr int kLanes = 4;
constexpr int kRegisters = 32;
constexpr bool kSignedWeights = true;
using Words = uint32x4_t;
using Ints = int32x4_t;
using Floats = float32x4_t;

SARDINE_INLINE Words LoadRepeated(const int8_t* from) {
  return vreinterpretq_u32_s8(vld1q_s8(from));
}

SARDINE_INLINE Words LoadShorts(const std::byte* from) {
  return vmovl_u16(vld1_u16(reinterpret_cast<const uint16_t*>(from)));
}

SARDINE_INLINE Floats LoadF16(const std::byte* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(reinterpret_cast<const uint16_t*>(from))));
}

SARDINE_INLINE Words LookUp(Words table, Words codes) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(table), vreinterpretq_u8_u32(codes)));
}

SARDINE_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

#include "kernels/cpu/integer/unpack-inl.h"

namespace plain {

using Inputs = int8x16_t;

SARDINE_INLINE Inputs InputsOf(const InputGroup& group, int step) {
  return vreinterpretq_s8_u32(vdupq_n_u32(LoadAs<uint32_t>(group.values + 4 * step)));
}

// Products wait in 16 bits for as long as they fit: a set of inputs times a wide weight does, and
// so do four sets times a narrow one.
template <bool Wide>
struct ExactSums {
  static constexpr int kMostSteps = Wide ? 2 : 1;

  Ints sums[2];
  int16x8_t low[2];
  int16x8_t high[2];

  SARDINE_INLINE void Start(int32_t start) { sums[0] = sums[1] = vdupq_n_s32(start); }
  SARDINE_INLINE Ints Widened(int v) const {
    return vpadalq_s16(sums[v], vpaddq_s16(low[v], high[v]));
  }

  template <int N>
  SARDINE_INLINE void Add(const Words (*weights)[2], const Inputs* inputs, bool first) {
    SARDINE_EVERY_STEP
    for (int i = 0; i < 2 * N; ++i) {
      const int v = i % 2;
      const int8x16_t w = vreinterpretq_s8_u32(weights[i / 2][v]);
      const int8x16_t x = inputs[i / 2];
      const bool fresh = i < 2 && (Wide || first);
      low[v] = fresh ? vmull_s8(vget_low_s8(w), vget_low_s8(x))
                     : vmlal_s8(low[v], vget_low_s8(w), vget_low_s8(x));
      high[v] = fresh ? vmull_high_s8(w, x) : vmlal_high_s8(high[v], w, x);
      if (Wide && i / 2 == N - 1) sums[v] = Widened(v);
    }
  }

  SARDINE_INLINE void Finish(int32_t /*start*/, Ints* out) const {
    out[0] = Wide ? sums[0] : Widened(0);
    out[1] = Wide ? sums[1] : Widened(1);
  }
};

#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace plain

// Where the build does not assume these instructions, an intrinsic would make the code around it do
// so. Binutils 2.40 takes them only with a later release of the architecture named.
namespace dot {

struct Inputs {
  int8x16_t half;
  int lane;
};

SARDINE_INLINE Inputs InputsOf(const InputGroup& group, int step) {
  return {vld1q_s8(group.values + step / kHalfSteps * kHalfGroup), step % kHalfSteps};
}

template <int Lane = 0>
SARDINE_INLINE Ints Dot(Ints sums, Words weights, Inputs inputs) {
  if constexpr (Lane + 1 < kHalfSteps) {
    if (inputs.lane > Lane) return Dot<Lane + 1>(sums, weights, inputs);
  }
#ifdef __ARM_FEATURE_DOTPROD
  sums = vdotq_laneq_s32(sums, vreinterpretq_s8_u32(weights), inputs.half, Lane);
#else
  asm(".arch armv8.4-a\n\tsdot %0.4s, %1.16b, %2.4b[%3]"
      : "+w"(sums)
      : "w"(weights), "w"(inputs.half), "i"(Lane));
#endif
  return sums;
}

#include "kernels/cpu/integer/dot_sums-inl.h"
#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace dot

namespace i8mm {

// Two rows by two columns, with eight inputs of each.
SARDINE_INLINE Ints AddSquare(Ints sums, uint64x2_t rows, Words columns) {
#ifdef __ARM_FEATURE_MATMUL_INT8
  sums = vmmlaq_s32(sums, vreinterpretq_s8_u64(rows), vreinterpretq_s8_u32(columns));
#else
  asm(".arch armv8.6-a\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
#endif
  return sums;
}

// Of a pair of rows. `columns` is [pair of steps][pair of columns], and `exact`
// [row][part][vector].
template <typename Scales>
SARDINE_INLINE void SumPair(const Words (*columns)[4], RoundedRows first, RoundedRows second,
                            Ints (*exact)[Scales::kParts][2]) {
  constexpr int kPairs = kHalfSteps / Scales::kParts;
  SARDINE_EVERY_STEP
  for (int part = 0; part < Scales::kParts; ++part) {
    const Ints start = vcombine_s32(vdup_n_s32(Scales::StartOf(*first.factors, part)),
                                    vdup_n_s32(Scales::StartOf(*second.factors, part)));
    Ints squares[4] = {start, start, start, start};
    SARDINE_EVERY_STEP
    for (int pair = part * kPairs; pair < (part + 1) * kPairs; ++pair) {
      const uint64x2_t rows = {LoadAs<uint64_t>(first.groups->values + 8 * pair),
                               LoadAs<uint64_t>(second.groups->values + 8 * pair)};
      SARDINE_EVERY_STEP
      for (int c = 0; c < 4; ++c) squares[c] = AddSquare(squares[c], rows, columns[pair][c]);
    }
    SARDINE_EVERY_STEP
    for (int v = 0; v < 2; ++v) {
      exact[0][part][v] =
          vcombine_s32(vget_low_s32(squares[2 * v]), vget_low_s32(squares[2 * v + 1]));
      exact[1][part][v] =
          vcombine_s32(vget_high_s32(squares[2 * v]), vget_high_s32(squares[2 * v + 1]));
    }
  }
}

// An odd last row is its own partner.
template <bool Known, typename Scales>
SARDINE_INLINE void AddRows(const Scales& scales, const GroupCodes<Scales::kWide>& codes,
                            RoundedRows in, Totals* totals) {
  Words steps[2][kGroupSteps];
  codes.Unpack(steps);
  Words columns[kHalfSteps][4];
  SARDINE_EVERY_STEP
  for (int i = 0; i < kGroupSteps; ++i) {
    const Words* pair = &steps[i % 2][i / 2 * 2];
    columns[i / 2][i % 2 * 2] = vzip1q_u32(pair[0], pair[1]);
    columns[i / 2][i % 2 * 2 + 1] = vzip2q_u32(pair[0], pair[1]);
  }
  for (int row = 0; row < in.count; row += 2) {
    const int partner = std::min(row + 1, in.count - 1);
    Ints exact[2][Scales::kParts][2];
    SumPair<Scales>(columns, in.From(row), in.From(partner), exact);
    scales.AddScaled(exact[0], in.factors[row], totals[row]);
    if (partner > row) scales.AddScaled(exact[1], in.factors[partner], totals[partner]);
  }
}

#include "kernels/cpu/integer/product-inl.h"

// A few rows do not pay for rearranging the weights.
void MultiplyMany(const IntegerTask& task) {
  if (task.in.count < 8) return dot::Multiply(task);
  MultiplyAnyCoding(task);
}

}  // namespace i8mm
}  // namespace neon

std::vector<IntegerKernels> NeonIntegerKernels() {
  std::vector<IntegerKernels> all;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) {
      all.push_back(
          {"neon_i8mm", neon::kLanes, RoundPortably, neon::i8mm::MultiplyMany, neon::dot::Burn});
    }
    all.push_back({"neon_dot", neon::kLanes, RoundPortably, neon::dot::Multiply, neon::dot::Burn});
  }
  all.push_back({"neon", neon::kLanes, RoundPortably, neon::plain::Multiply, neon::plain::Burn});
  return all;
}

}  // namespace sardine::kernels::cpu
// NOLINTEND(readability-duplicate-include)

#else

std::vector<sardine::kernels::cpu::IntegerKernels> sardine::kernels::cpu::NeonIntegerKernels() {
  return {};
}

#endif
