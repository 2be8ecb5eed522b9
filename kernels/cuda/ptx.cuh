// The instructions that the kernels use. A new one must be taught to the interpreter in
// tests/emulator.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"

#define SARDINE_UNROLL _Pragma("unroll")
#define SARDINE_UNROLL_8 _Pragma("unroll 8")
#define SARDINE_KEEP_LOOP _Pragma("unroll 1")

// NOLINTBEGIN(bugprone-branch-clone): it does not compare the text of assembly.
namespace sardine::kernels::gpu {

// The block's dynamic shared memory.
__device__ __forceinline__ std::byte* SharedMemory() {
  extern __shared__ __align__(128) std::byte shared_memory[];
  return shared_memory;
}

template <typename T>
__device__ __forceinline__ T Load(const T* from) {
  return *from;
}

template <typename T>
__device__ __forceinline__ void Store(T* to, const T& value) {
  *to = value;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes. If not `valid`, it reads nothing and writes zeros.
__device__ __forceinline__ void CopyAsync(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(shared)), "l"(global), "r"(valid ? 16 : 0));
}

// The same for 4 bytes, which can only go through L1.
__device__ __forceinline__ void CopyWordAsync(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               :
               : "r"(SharedAddress(shared)), "l"(global), "r"(valid ? 4 : 0));
}

__device__ __forceinline__ void CommitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits for all of this thread's groups of copies but the last `Pending`.
template <int Pending>
__device__ __forceinline__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

// Four 8x8 matrices of 16-bit elements. Lane 8q + r points at row r of matrix q.
template <bool Transposed = false>
__device__ __forceinline__ uint4 LoadMatrices(const void* row) {
  uint4 r;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(SharedAddress(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(SharedAddress(row)));
  }
  return r;
}

#define SARDINE_MMA(type)                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

// c[16][8] += a[16][16] * b[16][8]. Lane 4g + t holds c's columns 2t and 2t + 1, of row g in c[0]
// and c[1], and of row g + 8 in c[2] and c[3].
template <DType Type>
__device__ __forceinline__ void Mma(uint4 a, uint32_t b0, uint32_t b1, float (&c)[4]) {
  if constexpr (Type == DType::kBf16) {
    SARDINE_MMA("bf16");
  } else {
    SARDINE_MMA("f16");
  }
}

#undef SARDINE_MMA

// Two numbers, rounded to nearest, with the first in the low half.
template <DType Type>
__device__ __forceinline__ uint32_t Pack(float first, float second) {
  uint32_t bits;
  if constexpr (Type == DType::kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  }
  return bits;
}

// Half by half, rounded to nearest.
template <DType Type>
__device__ __forceinline__ uint32_t AddPairs(uint32_t a, uint32_t b) {
  uint32_t sum;
  if constexpr (Type == DType::kBf16) {
    // a * 1 + b, since add takes bf16 only from sm_90 on.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3F803F80), "r"(b));
  } else {
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  }
  return sum;
}

template <DType Type>
__device__ __forceinline__ uint32_t MultiplyPairs(uint32_t a, uint32_t b) {
  uint32_t product;
  if constexpr (Type == DType::kBf16) {
    // a * b - 0, likewise.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000));
  } else {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  }
  return product;
}

__device__ __forceinline__ float WidenF16(uint16_t bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

// 2^x to about 2^-22. It is exactly 1 at 0, and 0 at -inf.
__device__ __forceinline__ float Exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// 1 / x to about 2^-23, and 0 at infinity. A division needs more registers, for subnormal numbers.
__device__ __forceinline__ float Reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// A kernel that is launched as a dependent may start before the one ahead of it has ended. Each of
// its threads must come here before it touches global memory. Only code for sm_90 on has the wait.
__device__ __forceinline__ void WaitForEarlierKernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// The next kernel, if it is a dependent, may start once every block has come here or ended.
__device__ __forceinline__ void LetNextKernelStart() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace sardine::kernels::gpu
// NOLINTEND(bugprone-branch-clone)
