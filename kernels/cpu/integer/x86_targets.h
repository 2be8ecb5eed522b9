// x86's instructions, and how to compile and ask for them. A test puts an emulation in this place.
#pragma once

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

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

// Both vectors are computed here. Or GCC would put all the additions last, and run out of
// registers.
#define SARDINE_SETTLE(a, b) asm volatile("" : "+v"(a), "+v"(b))

#define SARDINE_CPU_HAS(feature) __builtin_cpu_supports(feature)

// Whether the process may now use AMX. Linux refuses where the processor has none.
inline bool AskForAmx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
