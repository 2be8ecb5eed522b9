// What a product's outputs go through. Each function keeps NaN, and overflows for no finite input.
#if defined(SARDINE_SIMD_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ACTIVATION_INL_H_
#undef SARDINE_SIMD_ACTIVATION_INL_H_
#else
#define SARDINE_SIMD_ACTIVATION_INL_H_
#endif

#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

// x * sigmoid(z)
HWY_INLINE Vec TimesSigmoid(Vec x, Vec z) {
  const Vec e = Exp2(hn::Abs(z) * Splat(-kLog2E));
  return hn::IfThenElse(z < Splat(0), x * e, x) / (Splat(1) + e);
}

// max(x, 0) - |x| * Phi(-|x|), to about 2e-7. The polynomial is a minimax fit of log2 Phi(-a) up to
// 6, past which the second term is below 1e-8.
HWY_INLINE Vec Gelu(Vec x) {
  const Vec a = hn::Min(hn::Abs(x), Splat(6));
  Vec p = Fma(Splat(2.79811699e-05F), a, Splat(-0.000722887161F));
  p = Fma(p, a, Splat(0.00792235966F));
  p = Fma(p, a, Splat(-0.0531561379F));
  p = Fma(p, a, Splat(-0.458971019F));
  p = Fma(p, a, Splat(-1.1511338F));
  p = Fma(p, a, Splat(-1));
  return NegFma(a, Exp2(p), hn::IfThenZeroElse(x < Splat(0), x));
}

// (1 + tanh(y)) / 2 is sigmoid(2 y).
HWY_INLINE Vec GeluTanh(Vec x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return TimesSigmoid(x, x * Fma(x * x, Splat(kSlope * 0.044715F), Splat(kSlope)));
}

// cap * tanh(x / cap)
HWY_INLINE Vec SoftCap(Vec x, float cap) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Floats(), x * Splat(1 / cap)) * Splat(cap));
}

template <Activation Kind>
HWY_INLINE Vec Activate(Vec x, float cap) {
  if constexpr (Kind == Activation::kSilu) return TimesSigmoid(x, x);
  if constexpr (Kind == Activation::kGelu) return Gelu(x);
  if constexpr (Kind == Activation::kGeluTanh) return GeluTanh(x);
  if constexpr (Kind == Activation::kTanh) return SoftCap(x, cap);
  return x;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
