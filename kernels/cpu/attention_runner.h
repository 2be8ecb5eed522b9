#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/attention/plan_cache.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace sardine {

// One kind of attention, cut into tasks once a step and run for each of the step's layers.
class AttentionRunner {
 public:
  AttentionRunner(const KernelSet& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  // `batch` must outlast the calls to Run.
  void Prepare(const Batch& batch, const AttentionSpec& spec, PlanCache& plans);

  void Run(Rows queries, const PagedKv& cache, int layer, Rows out);

 private:
  // Work that is done once for each KV head.
  struct Item {
    int32_t sequence = 0;
    Range queries;
    std::span<const KeyRun> runs;  // The plan's. Empty for a decode row.
    KeyRun decode;
    int64_t cost = 0;
    // For a row that is spread over threads: its first state in `states_`, how many splits it has,
    // and which of them this is.
    int64_t first_state = 0;
    int32_t splits = 1;
    int32_t split = 0;
  };

  void SpreadLongDecodes();
  PagedTask TaskOf(const Item& item, int kv_head, int thread);
  float* StatesOf(const Item& item, int kv_head);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  const Batch* batch_ = nullptr;
  AttentionSpec spec_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Item> items_;  // The dearest first.
  std::vector<Item> folds_;  // The rows that are spread.
  Scratch states_;
  Scratch scratch_;

  // The arguments of Run.
  Rows queries_;
  Rows out_;
  const PagedKv* cache_ = nullptr;
  int layer_ = 0;
};

}  // namespace sardine
