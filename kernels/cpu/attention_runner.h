#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/plan/plan_cache.h"
#include "kernels/plan/shared_splits.h"

namespace sardine::kernels::cpu {

// A chunk of up to so many rows is a token that is decoded, and perhaps some drafted after it. Its
// key length changes every step, so it has no plan.
inline constexpr int kShortChunk = 17;

// One kind of attention, cut into tasks once a step and run for each of the step's layers.
//
// A short chunk is spread if it shares splits with others, or is too much for one thread: each of
// its splits is then computed by itself, and a second loop folds them. The states between the two
// take at most `state_bytes`, and a chunk that finds no room runs whole, to the same bits.
class AttentionRunner {
 public:
  AttentionRunner(const KernelSet& kernels, ThreadPool& pool, int64_t state_bytes = 64 << 20)
      : kernels_(kernels), pool_(pool), state_bytes_(state_bytes) {}

  // `batch` must outlast the calls to Run.
  void Prepare(const Batch& batch, const AttentionSpec& spec, plan::PlanCache& plans);

  // The cache is a PagedKv.
  void Run(Rows queries, KvLayer kv, Rows out);

 private:
  // Work that is done once for each KV head.
  struct Item {
    int32_t sequence = 0;                // Whose pages it reads.
    Range rows;                          // Indices into `rows_`.
    std::span<const plan::KeyRun> runs;  // The plan's. Empty for short chunks, which have `direct`.
    plan::KeyRun direct;
    int64_t cost = 0;
    int64_t states = -1;  // For one split of spread chunks: its offset in a part of `states_`.
    Range splits;         // For a fold: indices into `split_states_`.
  };

  // One parallel loop, over each item with each KV head in turn.
  struct Loop {
    std::vector<Item> items;  // The dearest first.
    std::vector<int> starts;  // Of its tasks, and then the end.
  };

  int group() const { return spec_.heads / spec_.kv_heads; }
  int TileQueries() const;
  int64_t StateFloats(int queries) const;

  void AddPlanned(plan::PlanCache& plans);
  void AddShortChunks();
  void AddShared(const plan::SharedSplit& shared, int most_queries);
  int64_t AddSplit(Item item, int32_t split);
  int64_t& StatesOf(const Item& fold, int32_t split);
  void CutIntoTasks(Loop& loop) const;
  PagedTask TaskOf(const Loop& loop, int index, int thread);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  const int64_t state_bytes_;
  const Batch* batch_ = nullptr;
  AttentionSpec spec_;
  std::shared_ptr<const plan::Plan> plan_;
  std::vector<int32_t> rows_;  // The step's in order, and then those of each shared item.
  Loop attends_;
  Loop folds_;
  std::vector<int32_t> fold_of_;       // By sequence, or -1. Until the folds are sorted.
  std::vector<int64_t> split_states_;  // For each fold, the offsets of its splits' states.
  int64_t state_floats_ = 0;
  Scratch states_;   // By KV head.
  Scratch scratch_;  // By thread.

  // The arguments of Run.
  Rows queries_;
  Rows out_;
  KvLayer kv_;
};

}  // namespace sardine::kernels::cpu
