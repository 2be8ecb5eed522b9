// What a product's outputs go through. Each keeps NaN, and only a square can overflow.
#if defined(SARDINE_SIMD_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_ACTIVATION_INL_H_
#undef SARDINE_SIMD_ACTIVATION_INL_H_
#else
#define SARDINE_SIMD_ACTIVATION_INL_H_
#endif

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

// cap * tanh(x / cap), to about 3e-7 of it. tanh|y| is -m / (2 + m) for m = e^(-2|y|) - 1, which is
// found as 2^n (2^f - 1) + (2^n - 1), so that a small y loses no digits. See Exp2.
HWY_INLINE Vec SoftCap(Vec x, float cap) {
  const Vec unbounded = hn::Abs(x) * Splat(-2 * kLog2E / cap);
  const Vec t = hn::IfThenElse(unbounded < Splat(-30), Splat(-30), unbounded);
  const Vec rounder = Splat(0x1.8p23F + 127);
  const Vec rounded = t + rounder;
  const Vec f = t - (rounded - rounder);
  // The Taylor series of (2^f - 1) / f.
  Vec p = Fma(Splat(1.52527338e-05F), f, Splat(0.000154035304F));
  p = Fma(p, f, Splat(0.00133335581F));
  p = Fma(p, f, Splat(0.00961812911F));
  p = Fma(p, f, Splat(0.0555041087F));
  p = Fma(p, f, Splat(0.240226507F));
  p = Fma(p, f, Splat(0.693147181F));
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded)));
  const Vec m = Fma(power, p * f, power - Splat(1));
  return hn::CopySign(m / (Splat(2) + m) * Splat(cap), x);
}

template <Activation Kind>
HWY_INLINE Vec Activate(Vec x, float cap) {
  if constexpr (Kind == Activation::kSilu) return TimesSigmoid(x, x);
  if constexpr (Kind == Activation::kGelu) return Gelu(x);
  if constexpr (Kind == Activation::kGeluTanh) return GeluTanh(x);
  if constexpr (Kind == Activation::kTanh) return SoftCap(x, cap);
  if constexpr (Kind == Activation::kRelu) return hn::IfThenZeroElse(x < Splat(0), x);
  if constexpr (Kind == Activation::kReluSquared) return hn::IfThenZeroElse(x < Splat(0), x * x);
  if constexpr (Kind == Activation::kClampedSwish) {
    const Vec capped = hn::IfThenElse(Splat(cap) < x, Splat(cap), x);
    return TimesSigmoid(capped, capped * Splat(kSwishSlope));
  }
  if constexpr (Kind == Activation::kClampedPlusOne) {
    return hn::IfThenElse(Splat(cap) < hn::Abs(x), hn::CopySign(Splat(cap), x), x) + Splat(1);
  }
  return x;
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
