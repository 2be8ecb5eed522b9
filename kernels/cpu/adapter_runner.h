#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"

namespace sardine::kernels::cpu {

// The adapters' part in a step's products. It needs no loop of its own: rows are projected down by
// whoever rounds them, and up by the product's tasks. The kernels and the pool must outlive it.
class AdapterRunner {
 public:
  using RowWork = absl::FunctionRef<void(int row, int thread)>;

  AdapterRunner(const KernelSet& kernels, ThreadPool& pool)
      : kernels_(kernels), pool_(pool), fetches_(pool.threads()) {}

  // A product's tasks take the rows in strips of `strip_rows`. Within each, those that have the
  // same adapter will read it together.
  void BeginStep(const Batch& batch, int strip_rows);
  void EndStep();

  // Turns to a product, and says whether any row has a term there. Only then may the functions
  // below be called. `rounded` is by strip, or empty if the product does not round its inputs to
  // int16.
  bool Select(const Matrix& matrix, Rows in, std::span<const Int16Rows> rounded);

  // One loop that does `work` on each row of the inputs, and then projects it down.
  void ForEachRow(RowWork work);
  // In place of that, for another loop that makes the rows. Threads may call it at once.
  void ProjectRow(int row) const;
  // Follows either, and does what they left.
  void FinishProjecting();

  // Adds the terms to a task for the strip that starts at task.first_row, and lists their up
  // matrices for it to fetch.
  void Attach(MatmulTask& task, int thread);

 private:
  // Some rows of one strip that have the same adapter, or none.
  struct Group {
    const PackedAdapter* adapter = nullptr;
    std::span<const int32_t> rows;

    const PackedSite* At(int site) const {
      return adapter == nullptr ? nullptr : adapter->At(site);
    }
  };

  void RoundHere();
  DownTask TaskOf(const Group& group) const;
  void Project(const Group& group) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;

  // Of the step. With no adapter in it, there are no groups.
  int strip_rows_ = 0;
  std::vector<const PackedAdapter*> adapters_;  // By row.
  std::vector<int32_t> order_;                  // The rows of each group in turn.
  std::vector<Group> groups_;
  std::vector<Group> chunks_;  // The same, cut into tasks.

  // Of the product.
  int site_ = kNoSite;
  Rows in_;
  std::vector<Int16Rows> rounded_;  // By strip, if any adapter is in int16.
  bool rounds_here_ = false;
  LowRows low_;
  int most_panels_ = 0;
  bool apart_ = false;  // Whether projecting down is a loop of its own after all.
  std::vector<AdaptedRows> adapted_;

  Scratch low_values_;
  std::vector<LowBlock> low_blocks_;
  std::vector<Int16Block> blocks_;  // These three hold inputs that are rounded here.
  std::vector<float> scales_;
  std::vector<Outliers> outliers_;
  std::vector<FetchList> fetches_;  // By thread.
};

}  // namespace sardine::kernels::cpu
