// x86's instructions, and how to compile and ask for them. A test puts an emulation in this place.
#pragma once

#include <immintrin.h>

#define SARDINE_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SARDINE_BEGIN_TARGET(features) \
  SARDINE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SARDINE_END_TARGET SARDINE_PRAGMA(clang attribute pop)
#else
#define SARDINE_BEGIN_TARGET(features) \
  SARDINE_PRAGMA(GCC push_options) SARDINE_PRAGMA(GCC target(features))
#define SARDINE_END_TARGET SARDINE_PRAGMA(GCC pop_options)
#endif

#define SARDINE_CPU_HAS(feature) __builtin_cpu_supports(feature)
