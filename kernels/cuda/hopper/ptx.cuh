// Hopper's barriers and bulk copies. Its products are in ptx_wgmma.cuh. A new instruction must be
// taught to the interpreter in tests/emulator.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/ptx.cuh"

// NOLINTBEGIN(bugprone-branch-clone): it does not compare the text of assembly.
namespace sardine::kernels::gpu {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kHopperSharedBytes = 227 << 10;  // The most that a block can have.

// The block's dynamic shared memory, aligned for any swizzle.
__device__ __forceinline__ std::byte* TileMemory() {
  extern __shared__ __align__(1024) std::byte tile_memory[];
  return tile_memory;
}

// An mbarrier, in shared memory. A phase ends when it has had all its arrivals, and all the bytes
// that it expects. The first phase has parity 0.
struct alignas(8) Mbarrier {
  uint64_t state;
};

// One thread does this and then FenceAsyncProxy(), and a __syncthreads() comes before any use.
__device__ __forceinline__ void InitBarrier(Mbarrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(SharedAddress(barrier)), "r"(arrivals)
               : "memory");
}

__device__ __forceinline__ void Arrive(Mbarrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :
               : "r"(SharedAddress(barrier))
               : "memory");
}

// Arrives, and makes the phase wait for that many more bytes of bulk copies.
__device__ __forceinline__ void ArriveExpecting(Mbarrier* barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(SharedAddress(barrier)), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity, which is the current one or the one before. So
// on a new barrier a wait for parity 1 returns at once.
__device__ __forceinline__ void WaitForPhase(Mbarrier* barrier, uint32_t parity) {
  uint32_t ended = 0;
  do {  // NOLINT(bugprone-infinite-loop): the asm writes it.
    asm volatile(
        "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; "
        "selp.u32 %0, 1, 0, ended; }"
        : "=r"(ended)
        : "r"(SharedAddress(barrier)), "r"(parity)
        : "memory");
  } while (ended == 0);
}

// Bulk copies and wgmma reach shared memory by another path than loads, stores and CopyAsync. This
// goes between such a write and their use of the same bytes, and between such a read and a bulk
// copy over them: in the first thread before its barrier, or in the second after it.
__device__ __forceinline__ void FenceAsyncProxy() {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

#define SARDINE_COPY_BOX(axes, places, ...)                                                      \
  asm volatile("cp.async.bulk.tensor." axes                                                      \
               ".shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {" places   \
               "}], [%2];"                                                                       \
               :                                                                                 \
               : "r"(SharedAddress(shared)), "l"(&map), "r"(SharedAddress(barrier)), __VA_ARGS__ \
               : "memory")

// Starts a copy of the box whose first element is at these places, the innermost first, which must
// be a multiple of 16 bytes into its row. What is outside the array becomes zeros, and the whole
// box counts towards the barrier's bytes. `shared` is a multiple of 128 bytes.
template <typename... Places>
__device__ __forceinline__ void CopyBox(void* shared, const TensorMap& map, Mbarrier* barrier,
                                        Places... places) {
  const int at[] = {places...};
  if constexpr (sizeof...(Places) == 2) {
    SARDINE_COPY_BOX("2d", "%3, %4", "r"(at[0]), "r"(at[1]));
  } else if constexpr (sizeof...(Places) == 3) {
    SARDINE_COPY_BOX("3d", "%3, %4, %5", "r"(at[0]), "r"(at[1]), "r"(at[2]));
  } else if constexpr (sizeof...(Places) == 4) {
    SARDINE_COPY_BOX("4d", "%3, %4, %5, %6", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
  } else {
    static_assert(sizeof...(Places) == 5);
    SARDINE_COPY_BOX("5d", "%3, %4, %5, %6, %7", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                     "r"(at[4]));
  }
}

#undef SARDINE_COPY_BOX

__device__ __forceinline__ void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map) : "memory");
}

// A barrier for some whole warps. `id` is from 1 to 15, since __syncthreads() has 0.
__device__ __forceinline__ void SyncThreads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

// Counts among those threads, and does not wait.
__device__ __forceinline__ void ArriveThreads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

// A warpgroup lowers or raises its registers for each thread to `Count`, a multiple of 8 from 24 to
// 256. Raising waits until others have given them up. The kernel needs __launch_bounds__ with both
// numbers, from which its threads' first count follows.
template <int Count>
__device__ __forceinline__ void LowerRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}

template <int Count>
__device__ __forceinline__ void RaiseRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}

}  // namespace sardine::kernels::gpu
// NOLINTEND(bugprone-branch-clone)
