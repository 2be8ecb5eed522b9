// The four warps that feed Hopper's attention. Each fills one ring, and runs ahead into the next
// task as far as that ring has room.
#pragma once

#include "kernels/cuda/hopper/attention_stages.cuh"

namespace sardine::kernels::gpu::attention {

// The schedule counts the portable kernel's tiles, two of which make one here.
template <int Dim>
__device__ __forceinline__ void ProduceTasks(const AttentionArgs& args, const StepData& step,
                                             int parked) {
  auto& stages = Stages<Dim>::Get();
  for (unsigned n = 0;; ++n) {
    Task task = TaskOf(args, step, {args.step.In(step), n}, args.kv.Dim(), parked);
    AttentionWork& work = task.work;
    work.tiles = {work.tiles.begin / 2, CeilDiv(work.tiles.end, 2)};
    work.full = {CeilDiv(work.full.begin, 2), work.full.end / 2};
    stages.task_ring.AwaitEmpty(n);
    if (Lane() == 0) Store(&stages.tasks[n % Stages<Dim>::kTasks], task);
    stages.task_ring.Filled(n);
    if (work.queries == 0) return;
  }
}

// A lane copies 64 columns of one page of each tile. A slot that no row sees may hold anything, and
// wgmma would turn a weight of 0 times NaN into NaN. So it is copied from outside the array, which
// reads nothing and gives zeros, as do the columns past the cache's own.
template <int Dim>
__device__ __forceinline__ void ProduceTiles(const HopperArgs& args, bool values) {
  using S = Stages<Dim>;
  constexpr int kOutside = -1;
  constexpr int kPages = S::kKeys / kPageTokens;
  auto& stages = S::Get();
  auto& ring = values ? stages.value_ring : stages.key_ring;
  const int row = Lane() % kPages * kPageTokens;
  const int column = Lane() / kPages * kBoxColumns;
  const int first_slot = values ? kPageTokens : 0;
  std::byte* own =
      typename S::Tile{values ? stages.values[0] : stages.keys[0]}.At(row, column, 0, 0);
  unsigned n = 0;
  stages.ForEachTask([&](const Task* task) {
    const int head = Load(&task->first_head) / (args.common.group * args.common.slices);
    const Range tiles = Load(&task->work.tiles);
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++n) {
      const int key = tile * S::kKeys + row;
      const Range seen = Load(&task->seen).From(key).Intersect({0, kPageTokens});
      const int page = seen.empty() ? kOutside : Load(Load(&task->pages) + key / kPageTokens);
      ring.AwaitEmpty(n);
      Mbarrier* full = ring.Expect(n, S::Tile::kBytes);
      std::byte* to = own + n % S::kTiles * S::Tile::kBytes;
      if (column < Dim && seen.size() % kPageTokens == 0) {
        CopyBox(to, args.pages, full, column, first_slot, head, page);
      } else if (column < Dim) {
        SARDINE_KEEP_LOOP
        for (int slot = 0; slot < kPageTokens; ++slot) {
          CopyBox(to + slot * kBoxColumns * 2, args.slots, full, column, first_slot + slot, head,
                  slot >= seen.begin && slot < seen.end ? page : kOutside);
        }
      }
      __syncwarp();
    }
  });
}

// A lane brings those of four keys and their values.
template <int Dim>
__device__ __forceinline__ void ProduceExponents(const AttentionArgs& args) {
  using S = Stages<Dim>;
  auto& stages = S::Get();
  const bool takes_part = 4 * Lane() < S::kKeys;
  unsigned n = 0;
  stages.ForEachTask([&](const Task* task) {
    const Range tiles = HasScales(args.kv.dtype) ? Load(&task->work.tiles) : Range();
    for (int tile = tiles.begin; tile < tiles.end; ++tile, ++n) {
      const int key = tile * S::kKeys + 4 * Lane();
      const Range seen = Load(&task->seen).From(key).Intersect({0, 4});
      int4 both[2] = {};
      if (takes_part && !seen.empty()) {
        const int64_t page = Load(Load(&task->pages) + key / kPageTokens);
        const auto* from =
            reinterpret_cast<const int4*>(Load(&task->keys) + page * args.kv.page_size +
                                          ElementsSize(args.kv.dtype, args.kv.Dim()));
        const auto kept = [seen](int i, int x) { return i >= seen.begin && i < seen.end ? x : 0; };
        SARDINE_UNROLL
        for (int i = 0; i < 2; ++i) {
          const int4 x = Load(from + (i * kPageTokens + key % kPageTokens) / 4);
          both[i] = {kept(0, x.x), kept(1, x.y), kept(2, x.z), kept(3, x.w)};
        }
      }
      const auto joined = [](int4 x) { return x.x | x.y | x.z | x.w; };
      const int32_t any = __any_sync(kAllLanes, joined(both[0]) | joined(both[1]));
      stages.exponent_ring.AwaitEmpty(n);
      auto& to = stages.exponents[n % S::kTiles];
      if (takes_part) {
        Store(As<int4>(to.keys) + Lane(), both[0]);
        Store(As<int4>(to.values) + Lane(), both[1]);
      }
      if (Lane() == 0) Store(&to.any, any);
      stages.exponent_ring.Filled(n);
    }
  });
}

}  // namespace sardine::kernels::gpu::attention
