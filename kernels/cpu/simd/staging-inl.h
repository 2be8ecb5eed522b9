// Brings rows of a caller's tensors into the form that the attention kernel reads, and back.
#if defined(SARDINE_SIMD_STAGING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_STAGING_INL_H_
#undef SARDINE_SIMD_STAGING_INL_H_
#else
#define SARDINE_SIMD_STAGING_INL_H_
#endif

#include "kernels/cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

template <typename T>
HWY_INLINE int WidenVectors(const std::byte* from, int size, float* to) {
  int d = 0;
  for (; d + kLanes <= size; d += kLanes) {
    StoreVec(LoadVec(reinterpret_cast<const T*>(from) + d), to + d);
  }
  return d;
}

// The row itself if it is f32, and else `room` with its values.
HWY_INLINE const float* AsFloats(DType dtype, const std::byte* row, int size, float* room) {
  if (dtype == DType::kF32) return reinterpret_cast<const float*>(row);
  int done = 0;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128  // There, LoadVec loses infinities.
  if (dtype == DType::kF16) done = WidenVectors<F16>(row, size, room);
#endif
  if (dtype == DType::kBf16) done = WidenVectors<Bf16>(row, size, room);
  if (done < size) Widen(dtype, row + done * SizeOf(dtype), size - done, room + done);
  return room;
}

// To f16 or bf16.
inline void NarrowRow(const float* row, int size, DType dtype, std::byte* to) {
  int d = 0;
  for (; d + kLanes <= size; d += kLanes) {
    if (dtype == DType::kF16) {
      StoreVec(LoadVec(row + d), reinterpret_cast<F16*>(to) + d);
    } else {
      StoreVec(LoadVec(row + d), reinterpret_cast<Bf16*>(to) + d);
    }
  }
  if (d < size) Narrow(row + d, size - d, dtype, to + d * SizeOf(dtype));
}

// Copies a row to where there is room for whole vectors. `flaws` stays 0 while all is finite.
HWY_INLINE void CopyValues(const float* from, int size, float* to, Vec& flaws) {
  Vec sum = Splat(0);
  int d = 0;
  for (; d + 2 * kLanes <= size; d += 2 * kLanes) {
    const Vec x = LoadVec(from + d);
    const Vec y = LoadVec(from + d + kLanes);
    StoreVec(x, to + d);
    StoreVec(y, to + d + kLanes);
    sum = sum + (x + y);
  }
  for (; d < size; d += kLanes) {
    const Vec x = LoadUpTo(from + d, size - d);
    StoreVec(x, to + d);
    sum = sum + x;
  }
  flaws = Fma(sum, Splat(0), flaws);
}

// to[d * pitch + i] = keys[i][d].
HWY_INLINE void TransposeFour(const std::array<const float*, 4>& keys, int size, float* to,
                              int pitch) {
  int d = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  for (; d + 4 <= size; d += 4, to += 4 * pitch) {
    const auto a = hn::LoadU(four, keys[0] + d);
    const auto b = hn::LoadU(four, keys[1] + d);
    const auto c = hn::LoadU(four, keys[2] + d);
    const auto e = hn::LoadU(four, keys[3] + d);
    const auto ac_low = hn::InterleaveLower(four, a, c);
    const auto be_low = hn::InterleaveLower(four, b, e);
    const auto ac_high = hn::InterleaveUpper(four, a, c);
    const auto be_high = hn::InterleaveUpper(four, b, e);
    hn::StoreU(hn::InterleaveLower(four, ac_low, be_low), four, to);
    hn::StoreU(hn::InterleaveUpper(four, ac_low, be_low), four, to + pitch);
    hn::StoreU(hn::InterleaveLower(four, ac_high, be_high), four, to + 2 * pitch);
    hn::StoreU(hn::InterleaveUpper(four, ac_high, be_high), four, to + 3 * pitch);
  }
#endif
  for (; d < size; ++d, to += pitch) {
    for (int i = 0; i < 4; ++i) to[i] = keys[i][d];
  }
}

// to[column * to_pitch + row] = from[row * pitch + column].
HWY_INLINE void Transpose(const float* from, int pitch, int rows, int columns, float* to,
                          int to_pitch) {
  int row = 0;
  for (; row + 4 <= rows; row += 4, from += 4 * pitch) {
    TransposeFour({from, from + pitch, from + 2 * pitch, from + 3 * pitch}, columns, to + row,
                  to_pitch);
  }
  for (; row < rows; ++row, from += pitch) {
    for (int column = 0; column < columns; ++column) to[column * to_pitch + row] = from[column];
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
