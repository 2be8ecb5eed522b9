#pragma once

// Arrays of vectors stay in registers only if all that touches them is inlined and unrolled.
#define SARDINE_INLINE inline __attribute__((always_inline))
#define SARDINE_EVERY_STEP _Pragma("GCC unroll 24")

// The compiler no longer knows what this pointer points at, and so loads from it anew.
#define SARDINE_FORGET(pointer) asm volatile("" : "+r"(pointer))
