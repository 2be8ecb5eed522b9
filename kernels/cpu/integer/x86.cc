#include "kernels/cpu/integer/integer_kernels.h"

#ifdef __x86_64__

#include "kernels/cpu/integer/unrolled.h"
#include "kernels/cpu/integer/x86_targets.h"
#include "kernels/quantize.h"
#include "kernels/quantize_inputs.h"

// NOLINTBEGIN(readability-duplicate-include): the product is compiled once for each target.
namespace sardine::kernels::cpu {

SARDINE_BEGIN_TARGET("avx2,fma,f16c")
namespace ymm {

constexpr int kLanes = 8;
constexpr int kRegisters = 16;
constexpr bool kSignedWeights = false;
using Words = uint32_t __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

template <typename T>
SARDINE_INLINE __m256i Raw(T vector) {
  return reinterpret_cast<__m256i>(vector);
}

SARDINE_INLINE __m128i Load16Bytes(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

SARDINE_INLINE Words LoadRepeated(const int8_t* from) {
  return reinterpret_cast<Words>(_mm256_broadcastsi128_si256(Load16Bytes(from)));
}

SARDINE_INLINE Words LoadShorts(const std::byte* from) {
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(Load16Bytes(from)));
}

SARDINE_INLINE Floats LoadF16(const std::byte* from) { return _mm256_cvtph_ps(Load16Bytes(from)); }

SARDINE_INLINE Words LookUp(Words table, Words codes) {
  return reinterpret_cast<Words>(_mm256_shuffle_epi8(Raw(table), Raw(codes)));
}

SARDINE_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

SARDINE_INLINE Shorts ByteProducts(Words weights, Words inputs) {
  return reinterpret_cast<Shorts>(_mm256_maddubs_epi16(Raw(weights), Raw(inputs)));
}

SARDINE_INLINE Ints AddHalves(Shorts x) {
  return reinterpret_cast<Ints>(_mm256_madd_epi16(Raw(x), _mm256_set1_epi16(1)));
}

#include "kernels/cpu/integer/unpack-inl.h"
#include "kernels/cpu/integer/x86_sums-inl.h"

SARDINE_INLINE Floats Abs(Floats x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x); }

// QuantizeInputs, to the bit.
SARDINE_INLINE void RoundGroup(const float* in, int bias, bool by_halves, InputGroup& out,
                               InputFactors& factors) {
  Floats x[4];
  SARDINE_EVERY_STEP
  for (int i = 0; i < 4; ++i) x[i] = _mm256_loadu_ps(in + i * kLanes);
  const Floats sums = _mm256_hadd_ps(x[0] + x[2], x[1] + x[3]);
  const Floats sizes = _mm256_hadd_ps(Abs(x[0]) + Abs(x[2]), Abs(x[1]) + Abs(x[3]));
  const __m256i reaches = Raw(sizes + Abs(sums));
  __m128i reach =
      _mm_max_epu32(_mm256_castsi256_si128(reaches), _mm256_extracti128_si256(reaches, 1));
  reach = _mm_max_epu32(reach, _mm_shuffle_epi32(reach, 0x4E));
  reach = _mm_max_epu32(reach, _mm_shuffle_epi32(reach, 0xB1));
  const InputScale scale(_mm_cvtss_f32(_mm_castsi128_ps(reach)));
  if (scale.inverse == 0) [[unlikely]] {
    out = {};
    factors = InputFactors::Of(scale.scale, 0, 0, bias, by_halves);
    return;
  }

  __m256i q[4];
  SARDINE_EVERY_STEP
  for (int i = 0; i < 4; ++i) q[i] = _mm256_cvtps_epi32(x[i] * scale.inverse);
  // Packing works within each half of a vector, and the permutation undoes that.
  const __m256i bytes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3])),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  _mm256_store_si256(reinterpret_cast<__m256i*>(out.values), bytes);

  // Four sums of eight bytes, each byte 128 too large.
  const __m256i parts =
      _mm256_sad_epu8(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)), _mm256_setzero_si256());
  const auto halves =
      reinterpret_cast<Ints>(_mm256_add_epi32(parts, _mm256_shuffle_epi32(parts, 0x4E))) -
      128 * kHalfGroup;
  factors = InputFactors::Of(scale.scale, halves[0], halves[4], bias, by_halves);
}

void RoundRow(std::span<const float> in, const Coding& coding, RoundedRows out, int row) {
  const int bias = BiasOf(coding);
  const bool by_halves = coding.by_halves();
  size_t first = 0;
  for (; first + kQuantizedGroup <= in.size(); first += kQuantizedGroup) {
    RoundGroup(&in[first], bias, by_halves, out.groups[row], out.factors[row]);
    out = out.From(out.count);
  }
  if (first < in.size()) RoundPortably(in.subspan(first), coding, out, row);
}

namespace plain {

template <bool Wide>
using ExactSums = PlainSums<Wide>;

#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace plain
}  // namespace ymm
SARDINE_END_TARGET

SARDINE_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
namespace ymm::vnni {

SARDINE_INLINE Ints Dot(Ints sums, Words weights, Words inputs) {
  return reinterpret_cast<Ints>(_mm256_dpbusd_avx_epi32(Raw(sums), Raw(weights), Raw(inputs)));
}

#include "kernels/cpu/integer/dot_sums-inl.h"
#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace ymm::vnni
SARDINE_END_TARGET

SARDINE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw")
namespace zmm {

constexpr int kLanes = 16;
constexpr int kRegisters = 32;
constexpr bool kSignedWeights = false;
using Words = uint32_t __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Shorts = int16_t __attribute__((vector_size(64)));
using Floats = float __attribute__((vector_size(64)));

template <typename T>
SARDINE_INLINE __m512i Raw(T vector) {
  return reinterpret_cast<__m512i>(vector);
}

// The forms with no mask draw a false warning from GCC 12.
SARDINE_INLINE Words LoadRepeated(const int8_t* from) {
  return reinterpret_cast<Words>(_mm512_maskz_broadcast_i32x4(0xFFFF, ymm::Load16Bytes(from)));
}

SARDINE_INLINE Words LoadShorts(const std::byte* from) {
  return reinterpret_cast<Words>(
      _mm512_maskz_cvtepu16_epi32(0xFFFF, ymm::Raw(ymm::LoadAs<ymm::Words>(from))));
}

SARDINE_INLINE Floats LoadF16(const std::byte* from) {
  return _mm512_maskz_cvtph_ps(0xFFFF, ymm::Raw(ymm::LoadAs<ymm::Words>(from)));
}

SARDINE_INLINE Words LookUp(Words table, Words codes) {
  return reinterpret_cast<Words>(_mm512_shuffle_epi8(Raw(table), Raw(codes)));
}

SARDINE_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

SARDINE_INLINE Shorts ByteProducts(Words weights, Words inputs) {
  return reinterpret_cast<Shorts>(_mm512_maddubs_epi16(Raw(weights), Raw(inputs)));
}

SARDINE_INLINE Ints AddHalves(Shorts x) {
  return reinterpret_cast<Ints>(_mm512_madd_epi16(Raw(x), _mm512_set1_epi16(1)));
}

#include "kernels/cpu/integer/unpack-inl.h"
#include "kernels/cpu/integer/x86_sums-inl.h"

namespace plain {

template <bool Wide>
using ExactSums = PlainSums<Wide>;

#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace plain
}  // namespace zmm
SARDINE_END_TARGET

SARDINE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512vnni")
namespace zmm::vnni {

SARDINE_INLINE Ints Dot(Ints sums, Words weights, Words inputs) {
  return reinterpret_cast<Ints>(_mm512_dpbusd_epi32(Raw(sums), Raw(weights), Raw(inputs)));
}

#include "kernels/cpu/integer/dot_sums-inl.h"
#include "kernels/cpu/integer/dots-inl.h"
#include "kernels/cpu/integer/product-inl.h"

}  // namespace zmm::vnni
SARDINE_END_TARGET

SARDINE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512vnni,amx-tile,amx-int8")
namespace zmm::vnni::amx {

#include "kernels/cpu/integer/amx-inl.h"
#include "kernels/cpu/integer/product-inl.h"

// With one tile of rows, nothing would hide the long way of its sums through memory.
void MultiplyMany(const IntegerTask& task) {
  if (task.in.count < 2 * kTileRows || task.shape.coding.by_halves()) return vnni::Multiply(task);
  _tile_loadconfig(&kTileShapes);
  MultiplyAnyCoding(task);
  _tile_release();
}

}  // namespace zmm::vnni::amx
SARDINE_END_TARGET

std::vector<IntegerKernels> X86IntegerKernels() {
  std::vector<IntegerKernels> all;
  // Every processor with AVX2 has F16C, which Clang cannot ask for before release 19.
  if (!SARDINE_CPU_HAS("avx2") || !SARDINE_CPU_HAS("fma")) return all;
  if (SARDINE_CPU_HAS("avx512bw")) {
    if (SARDINE_CPU_HAS("avx512vnni")) {
      if (AskForAmx()) {
        all.push_back({"avx512_amx_vnni", zmm::kLanes, ymm::RoundRow, zmm::vnni::amx::MultiplyMany,
                       zmm::vnni::Burn});
      }
      all.push_back(
          {"avx512_vnni", zmm::kLanes, ymm::RoundRow, zmm::vnni::Multiply, zmm::vnni::Burn});
    }
    all.push_back({"avx512", zmm::kLanes, ymm::RoundRow, zmm::plain::Multiply, zmm::plain::Burn});
  }
  if (SARDINE_CPU_HAS("avxvnni")) {
    all.push_back({"avx2_vnni", ymm::kLanes, ymm::RoundRow, ymm::vnni::Multiply, ymm::vnni::Burn});
  }
  all.push_back({"avx2", ymm::kLanes, ymm::RoundRow, ymm::plain::Multiply, ymm::plain::Burn});
  return all;
}

}  // namespace sardine::kernels::cpu
// NOLINTEND(readability-duplicate-include)

#else

std::vector<sardine::kernels::cpu::IntegerKernels> sardine::kernels::cpu::X86IntegerKernels() {
  return {};
}

#endif
