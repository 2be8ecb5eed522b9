#pragma once

#include <atomic>
#include <memory>
#include <optional>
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
// its splits is then computed by itself, and the last to finish folds them. The states between the
// two take at most `state_bytes`, and a chunk that finds no room runs whole, to the same bits.
class AttentionRunner {
 public:
  // Work on rows that the tasks do on their way, so that it needs no loop of its own.
  struct Errands {
    // Only if CanStore. It comes before a row and KV head are attended.
    std::optional<absl::FunctionRef<void(int row, int kv_head)>> store;
    // Only if AllShort. It follows the last of a row's heads.
    std::optional<absl::FunctionRef<void(int row, int thread)>> use;
  };

  AttentionRunner(const KernelSet& kernels, ThreadPool& pool, int64_t state_bytes = 64 << 20)
      : kernels_(kernels), pool_(pool), state_bytes_(state_bytes) {}

  // `batch` must outlast the calls to Run.
  void Prepare(const Batch& batch, const AttentionSpec& spec, plan::PlanCache& plans);

  bool AllShort() const { return all_short_; }
  // Whether one task has all of a chunk's work for a KV head, and no other reads the pages that its
  // rows are stored in.
  bool CanStore(int table);

  // The cache is a PagedKv.
  void Run(Rows queries, KvLayer kv, Rows out, const Errands& errands);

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
    Range folds;          // For a split: those that wait for it, as indices into `waiting_`.
  };

  // Counts up to some number, and then starts again for the next layer.
  struct alignas(64) Count {
    // Whether this was the last. Its thread then sees what the others have written.
    bool Add(int32_t all) {
      const bool last = std::atomic_ref(done).fetch_add(1, std::memory_order_acq_rel) + 1 == all;
      if (last) done = 0;
      return last;
    }

    int32_t done = 0;
  };

  int group() const { return spec_.heads / spec_.kv_heads; }
  int TileQueries() const;
  int64_t StateFloats(int queries) const;

  Band MaskOf(int32_t sequence) const { return spec_.MaskOf(*batch_, sequence); }

  // For the long chunks that have this mask.
  void AddPlanned(Band mask, plan::PlanCache& plans);
  void AddShortChunks();
  void AddShared(const plan::SharedSplit& shared, int most_queries);
  int64_t AddSplit(Item item, int32_t split);
  int64_t& StatesOf(const Item& fold, int32_t split);
  void CutIntoTasks();
  bool SharesStoredPages(int table) const;
  PagedTask TaskOf(const Item& item, int kv_head, int thread);
  int RunHeads(int index, int end, int thread, const Errands& errands);
  void FinishSplit(const Item& item, int kv_head, int thread, const Errands& errands);
  void FinishHead(const Item& item, int thread, const Errands& errands);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  const int64_t state_bytes_;
  const Batch* batch_ = nullptr;
  AttentionSpec spec_;
  std::vector<std::shared_ptr<const plan::Plan>> plans_;  // Open sequences have their own.
  std::vector<int32_t> rows_;  // The step's in order, and then those of each shared item.
  bool all_short_ = true;
  std::vector<std::optional<bool>> can_store_;  // By table.
  std::vector<Item> attends_;  // The dearest first. The loop takes each with each KV head in turn.
  std::vector<int> starts_;    // Of that loop's tasks, and then the end.
  std::vector<Item> folds_;
  std::vector<int32_t> fold_of_;       // By sequence, or -1.
  std::vector<int32_t> waiting_;       // Indices into `folds_`.
  std::vector<Count> splits_done_;     // By fold and KV head.
  std::vector<Count> heads_done_;      // By sequence.
  std::vector<int64_t> split_states_;  // For each fold, the offsets of its splits' states.
  int64_t state_floats_ = 0;
  Scratch states_;           // By KV head.
  Scratch scratch_;          // By thread.
  int64_t head_floats_ = 0;  // Of that, for each of the heads that go together.

  // The arguments of Run.
  Rows queries_;
  Rows out_;
  KvLayer kv_;
};

}  // namespace sardine::kernels::cpu
