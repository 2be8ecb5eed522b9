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
constexpr int kVectorsAtOnce = 2;
constexpr bool kSignedWeights = true;
using Words = uint32x4_t;
using Ints = int32x4_t;
using Floats = float32x4_t;

SARDINE_INLINE Words LoadInputs(const int8_t* from) { return vreinterpretq_u32_s8(vld1q_s8(from)); }

SARDINE_INLINE Words LoadRepeated(const int8_t* from) { return LoadInputs(from); }

SARDINE_INLINE Words LoadShorts(const std::byte* from) {
  return vmovl_u16(vld1_u16(reinterpret_cast<const uint16_t*>(from)));
}

SARDINE_INLINE Floats LoadF16(const std::byte* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(reinterpret_cast<const uint16_t*>(from))));
}

SARDINE_INLINE Words LookUp(Words table, Words codes) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(table), vreinterpretq_u8_u32(codes)));
}

#include "kernels/cpu/integer/unpack-inl.h"

SARDINE_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

namespace plain {

template <int N>
SARDINE_INLINE Ints Dot(Ints sums, const Words* weights, const Words* inputs) {
  int16x8_t low = {};
  int16x8_t high = {};
  SARDINE_EVERY_STEP
  for (int i = 0; i < N; ++i) {
    const int8x16_t w = vreinterpretq_s8_u32(weights[i]);
    const int8x16_t x = vreinterpretq_s8_u32(inputs[i]);
    low = i == 0 ? vmull_s8(vget_low_s8(w), vget_low_s8(x))
                 : vmlal_s8(low, vget_low_s8(w), vget_low_s8(x));
    high = i == 0 ? vmull_high_s8(w, x) : vmlal_high_s8(high, w, x);
  }
  return vpadalq_s16(sums, vpaddq_s16(low, high));
}

#include "kernels/cpu/integer/product-inl.h"

}  // namespace plain

namespace dot {

// Where the build does not assume dot products, the intrinsic would make the code around it do so.
// Binutils 2.40 takes the instruction only with a later release of the architecture named.
template <int N>
SARDINE_INLINE Ints Dot(Ints sums, const Words* weights, const Words* inputs) {
  SARDINE_EVERY_STEP
  for (int i = 0; i < N; ++i) {
#ifdef __ARM_FEATURE_DOTPROD
    sums = vdotq_s32(sums, vreinterpretq_s8_u32(weights[i]), vreinterpretq_s8_u32(inputs[i]));
#else
    asm(".arch armv8.4-a\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(weights[i]), "w"(inputs[i]));
#endif
  }
  return sums;
}

#include "kernels/cpu/integer/product-inl.h"

}  // namespace dot
}  // namespace neon

std::vector<IntegerKernels> NeonIntegerKernels() {
  std::vector<IntegerKernels> all;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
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
