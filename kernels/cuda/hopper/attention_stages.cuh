// The shared memory of Hopper's attention, through which its producers feed its consumers.
#pragma once

#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/hopper_attention.h"

namespace sardine::kernels::gpu::attention {

// A copy has 64 columns, which make one swizzled row.
inline constexpr int kBoxColumns = 64;

// Both maps are of a layer's [page][KV head][keys' slots, then values'][dim].
struct HopperArgs {
  TensorMap pages;  // Its box has all of a page's keys, or all its values.
  TensorMap slots;  // Its box has one.
  AttentionArgs common;

  bool operator==(const HopperArgs&) const = default;
};

// The barriers of `Stages` buffers, which one warp fills in turn and others read. `n` counts the
// fillings since the kernel began. All lanes of a warp make each call but Init together.
template <int Stages>
class Ring {
 public:
  __device__ __forceinline__ void Init(int reading_warps) {
    SARDINE_UNROLL
    for (int stage = 0; stage < Stages; ++stage) {
      InitBarrier(&full_[stage], 1);
      InitBarrier(&empty_[stage], reading_warps);
    }
  }

  __device__ __forceinline__ void AwaitEmpty(unsigned n) {
    WaitForPhase(&empty_[n % Stages], (n / Stages + 1) % 2);
  }
  // After the warp's own stores.
  __device__ __forceinline__ void Filled(unsigned n) { ArriveAsWarp(&full_[n % Stages]); }
  // Before its copies, which must name the barrier that this gives.
  __device__ __forceinline__ Mbarrier* Expect(unsigned n, uint32_t bytes) {
    if (Lane() == 0) ArriveExpecting(&full_[n % Stages], bytes);
    __syncwarp();
    return &full_[n % Stages];
  }

  __device__ __forceinline__ void AwaitFull(unsigned n) {
    WaitForPhase(&full_[n % Stages], n / Stages % 2);
  }
  __device__ __forceinline__ void Release(unsigned n) { ArriveAsWarp(&empty_[n % Stages]); }

 private:
  static __device__ __forceinline__ void ArriveAsWarp(Mbarrier* barrier) {
    __syncwarp();
    if (Lane() == 0) Arrive(barrier);
  }

  Mbarrier full_[Stages];
  Mbarrier empty_[Stages];
};

// Tiles are laid out as a SharedTile is, which is how TMA and wgmma swizzle rows of 128 bytes.
template <int Dim>
struct Stages {
  static constexpr int kKeys = 2 * KeyTileOf(Dim);
  static constexpr int kTiles = Dim == 64 ? 4 : 2;  // 128 KiB of keys and values at each size.
  static constexpr int kTasks = 4;
  using Tile = SharedTile<kKeys, Dim>;
  using QueryTile = SharedTile<64, Dim>;  // A warpgroup's.

  // Those of keys that no row sees are 0.
  struct alignas(16) TileExponents {
    int32_t keys[kKeys];
    int32_t values[kKeys];
    int32_t any;
  };

  static __device__ __forceinline__ Stages& Get() { return *As<Stages>(TileMemory()); }

  // Calls use(task) for each of the block's tasks.
  template <typename Use>
  __device__ __forceinline__ void ForEachTask(Use use) {
    for (unsigned n = 0;; ++n) {
      task_ring.AwaitFull(n);
      const Task* task = &tasks[n % kTasks];
      if (Load(&task->work.queries) == 0) return;
      use(task);
      task_ring.Release(n);
    }
  }

  std::byte keys[kTiles][Tile::kBytes];
  std::byte values[kTiles][Tile::kBytes];
  std::byte queries[kHopperPrefillRows / 64][QueryTile::kBytes];
  TileExponents exponents[kTiles];
  int32_t query_exponents[kHopperPrefillRows];
  Task tasks[kTasks];  // Their tiles are of kKeys.
  Ring<kTiles> key_ring;
  Ring<kTiles> value_ring;
  Ring<kTiles> exponent_ring;
  Ring<kTasks> task_ring;
};

}  // namespace sardine::kernels::gpu::attention
