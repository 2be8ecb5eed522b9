// Hopper's asynchronous products, in which the four warps of a warpgroup take part together:
//
//   WgmmaFence(sums);  Wgmma<...>(sums, a, b, ...); ...  WgmmaCommit();
//   WgmmaWait<0>(sums);
//
// From a Wgmma to its wait, nothing but another Wgmma of the same shape may touch its sums, and
// nothing may write its operands, in registers or in shared memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/hopper/ptx.cuh"

// NOLINTBEGIN(bugprone-branch-clone): it does not compare the text of assembly.
namespace sardine::kernels::gpu {

enum class WgmmaType { kBf16, kF16, kE4m3 };

template <DType Type>
// NOLINTNEXTLINE(google-readability-casting): Clang spells an enum as a template argument so.
inline constexpr WgmmaType kWgmmaTypeOf = Type == DType::kBf16 ? WgmmaType::kBf16 : WgmmaType::kF16;

// Tells wgmma where an operand is in shared memory.
struct MatrixDescriptor {
  uint64_t bits;

  // The same layout, a multiple of 16 bytes further on.
  __device__ __forceinline__ MatrixDescriptor operator+(uint32_t bytes) const {
    return {bits + (bytes >> 4)};
  }
};

// For a swizzled tile, as CopyBox writes it, whose rows have the swizzle's length.
//
// Usually a row is an m or an n, and k runs along it. `stride_bytes` then leads from 8 rows to the
// next 8, and the next product's k starts 32 bytes further on.
//
// In a transposed B, a row is a k and n runs along it. `stride_bytes` again leads from 8 rows to
// the next 8, and the next product starts 16 rows further on. If n needs more than one row,
// `leading_bytes` leads to the tile in which it goes on.
template <Swizzle Mode>
__device__ __forceinline__ MatrixDescriptor
DescribeMatrix(const void* shared, uint32_t leading_bytes = 16,
               uint32_t stride_bytes = 8 * static_cast<uint32_t>(Mode)) {
  constexpr uint64_t kMode = Mode == Swizzle::k128  ? 1
                             : Mode == Swizzle::k64 ? 2
                             : Mode == Swizzle::k32 ? 3
                                                    : 0;
  const auto field = [](uint32_t bytes) -> uint64_t { return (bytes & 0x3FFFF) >> 4; };
  return {field(SharedAddress(shared)) | field(leading_bytes) << 16 | field(stride_bytes) << 32 |
          kMode << 62};
}

// These keep the compiler from moving a use of the registers past the asm beside them.
__device__ __forceinline__ void PinRegisters(float& x) { asm volatile("" : "+f"(x) : : "memory"); }

__device__ __forceinline__ void PinRegisters(uint4& x) {
  asm volatile("" : "+r"(x.x), "+r"(x.y), "+r"(x.z), "+r"(x.w) : : "memory");
}

template <typename T, int Count>
__device__ __forceinline__ void PinRegisters(T (&all)[Count]) {
  SARDINE_UNROLL
  for (int i = 0; i < Count; ++i) PinRegisters(all[i]);
}

// Comes before the first Wgmma, and again after any other use of its registers: the sums, and an A
// that is in registers. Name them here, unless they are still in use by a Wgmma.
template <typename... Registers>
__device__ __forceinline__ void WgmmaFence(Registers&... registers) {
  (PinRegisters(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

__device__ __forceinline__ void WgmmaCommit() {
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

// Waits for all of this warp's groups but the last `Pending`. Name the sums that are then done.
template <int Pending, typename... Registers>
__device__ __forceinline__ void WgmmaWait(Registers&... registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
  (PinRegisters(registers), ...);
}

#define SARDINE_NAMES_8 "%0, %1, %2, %3"
#define SARDINE_NAMES_16 SARDINE_NAMES_8 ", %4, %5, %6, %7"
#define SARDINE_NAMES_32 SARDINE_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SARDINE_NAMES_48 SARDINE_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define SARDINE_NAMES_64 SARDINE_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SARDINE_NAMES_96 \
  SARDINE_NAMES_64       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define SARDINE_NAMES_128 \
  SARDINE_NAMES_96        \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SARDINE_NAMES_192                                                                   \
  SARDINE_NAMES_128                                                                         \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SARDINE_NAMES_256                                                                      \
  SARDINE_NAMES_192                                                                            \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, "   \
  "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"

#define SARDINE_SUMS_8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define SARDINE_SUMS_16(i) SARDINE_SUMS_8(i), SARDINE_SUMS_8((i) + 4)
#define SARDINE_SUMS_32(i) SARDINE_SUMS_16(i), SARDINE_SUMS_16((i) + 8)
#define SARDINE_SUMS_48(i) SARDINE_SUMS_32(i), SARDINE_SUMS_16((i) + 16)
#define SARDINE_SUMS_64(i) SARDINE_SUMS_32(i), SARDINE_SUMS_32((i) + 16)
#define SARDINE_SUMS_96(i) SARDINE_SUMS_64(i), SARDINE_SUMS_32((i) + 32)
#define SARDINE_SUMS_128(i) SARDINE_SUMS_64(i), SARDINE_SUMS_64((i) + 32)
#define SARDINE_SUMS_192(i) SARDINE_SUMS_128(i), SARDINE_SUMS_64((i) + 64)
#define SARDINE_SUMS_256(i) SARDINE_SUMS_128(i), SARDINE_SUMS_128((i) + 64)

// `add_at` and `b_at` are the numbers of those operands, and the rest is A's.
#define SARDINE_WGMMA(n, types, add_at, b_at, a_names, flags, ...)                      \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #add_at                         \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #n types " {" SARDINE_NAMES_##n \
               "}, " a_names ", %" #b_at ", adds, 1, 1" flags "; }"                     \
               : SARDINE_SUMS_##n(0)                                                    \
               : "r"(add ? 1 : 0), "l"(b.bits), "n"(TransposedB ? 1 : 0), __VA_ARGS__   \
               : "memory")

#define SARDINE_WGMMA_OF_TYPE(n, add_at, b_at, a_names, flags, ...)                   \
  if constexpr (Type == WgmmaType::kBf16) {                                           \
    SARDINE_WGMMA(n, "k16.f32.bf16.bf16", add_at, b_at, a_names, flags, __VA_ARGS__); \
  } else if constexpr (Type == WgmmaType::kF16) {                                     \
    SARDINE_WGMMA(n, "k16.f32.f16.f16", add_at, b_at, a_names, flags, __VA_ARGS__);   \
  } else {                                                                            \
    static_assert(!TransposedB);                                                      \
    SARDINE_WGMMA(n, "k32.f32.e4m3.e4m3", add_at, b_at, a_names, "", __VA_ARGS__);    \
  }

#define SARDINE_DEFINE_WGMMA(n, add_at, b_at, transposed_at, a0, a1, a2, a3)                     \
  template <WgmmaType Type, bool TransposedB = false>                                            \
  __device__ __forceinline__ void Wgmma(float (&d)[(n) / 2], MatrixDescriptor a,                 \
                                        MatrixDescriptor b, bool add = true) {                   \
    SARDINE_WGMMA_OF_TYPE(n, add_at, b_at, "%" #a0, ", 0, %" #transposed_at, "l"(a.bits))        \
  }                                                                                              \
  template <WgmmaType Type, bool TransposedB = false>                                            \
  __device__ __forceinline__ void Wgmma(float (&d)[(n) / 2], const uint4& a, MatrixDescriptor b, \
                                        bool add = true) {                                       \
    SARDINE_WGMMA_OF_TYPE(n, add_at, b_at, "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}",           \
                          ", %" #transposed_at, "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))          \
  }

// Wgmma<Type, TransposedB>(d, a, b, add) starts d[64][N] = a[64][K] * b[K][N], plus d if `add`. N
// is twice the length of `d`, and K is 32 bytes. Warp w has rows 16w to 16w + 15. Its d[4j] to
// d[4j + 3] are Mma's c for the columns from 8j on, and an `a` in registers is Mma's too.
SARDINE_DEFINE_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
SARDINE_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
SARDINE_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
SARDINE_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
SARDINE_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
SARDINE_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
SARDINE_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
SARDINE_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
SARDINE_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

#undef SARDINE_DEFINE_WGMMA
#undef SARDINE_WGMMA_OF_TYPE
#undef SARDINE_WGMMA

}  // namespace sardine::kernels::gpu
// NOLINTEND(bugprone-branch-clone)
