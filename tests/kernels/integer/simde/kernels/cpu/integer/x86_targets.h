// Takes the place of the header of this name, so that the AVX-512, VNNI and AMX kernels run
// anywhere: SIMDe does each vector instruction in plain C.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx2.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/fma.h>

#include <cstring>

#include "tests/kernels/integer/simde/amx.h"

// The same instruction, in another encoding.
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
// SIMDe 0.7.4 gives this alias the wrong parameters.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It lacks these two, which the processor does by halves.
template <typename Whole, typename Convert>
Whole ByHalves(__m256i in, Convert convert) {
  const decltype(convert(__m128i{})) halves[] = {convert(_mm256_castsi256_si128(in)),
                                                 convert(_mm256_extracti128_si256(in, 1))};
  Whole whole;
  std::memcpy(&whole, halves, sizeof(whole));
  return whole;
}
#define _mm512_maskz_cvtepu16_epi32(all, in) \
  ByHalves<simde__m512i>(in, [](__m128i half) { return _mm256_cvtepu16_epi32(half); })
#define _mm512_maskz_cvtph_ps(all, in) \
  ByHalves<simde__m512>(in, [](__m128i half) { return _mm256_cvtph_ps(half); })

#define SARDINE_BEGIN_TARGET(features)
#define SARDINE_END_TARGET
#define SARDINE_SETTLE(a, b)
#define SARDINE_CPU_HAS(feature) true

inline bool AskForAmx() { return true; }
