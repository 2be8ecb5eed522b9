// The FP8 instructions of sm_89 and later, for kernels in fp8/ and in hopper/.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/ptx.cuh"

namespace sardine::kernels::gpu {

// Older toolkits do not know these instructions. Kernels that use them must then not be launched.
inline constexpr bool kToolkitHasFp8 = CUDART_VERSION >= 12040;

// c[16][8] += a[16][32] * b[32][8], in e4m3. Byte for byte the operands lie as Mma's do.
__device__ __forceinline__ void MmaE4m3(uint4 a, uint32_t b0, uint32_t b1, float (&c)[4]) {
  if constexpr (kToolkitHasFp8) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    __trap();
  }
}

// Two numbers, rounded to nearest and held within 448, with the first in the low byte.
__device__ __forceinline__ uint16_t PackE4m3(float first, float second) {
  uint16_t bits = 0;
  if constexpr (kToolkitHasFp8) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(second), "f"(first));
  } else {
    __trap();
  }
  return bits;
}

}  // namespace sardine::kernels::gpu
