#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/fetch_list.h"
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

  // Sorts the batch's rows by adapter, so that rows with the same one read it together.
  void BeginStep(const Batch& batch);
  void EndStep();

  // Turns to a product whose tasks take blocks of `block_rows`, and says whether any row has a term
  // there. Only then may the functions below be called.
  bool Select(const Matrix& matrix, Rows in, int block_rows);

  // One loop that does `work` on each row of the inputs, and then projects it down.
  void ForEachRow(RowWork work);
  // In place of that, for another loop that makes the rows. Threads may call it at once.
  void ProjectRow(int row) const;
  // Follows either, and does what they left.
  void FinishProjecting();

  // Adds the terms to a task for the block that starts at task.first_row. Its panels are `share` of
  // so many, which tells what part of the next product's down matrices it should fetch.
  void Attach(MatmulTask& task, Range share, int panels, int thread);

 private:
  // The rows of one adapter, or of none.
  struct Group {
    const PackedAdapter* adapter = nullptr;
    std::span<const int32_t> rows;
  };
  // Some rows of a group, which one task takes.
  struct Chunk {
    int group = 0;
    std::span<const int32_t> rows;
  };

  const PackedSite* SiteOf(int group, int site) const {
    return groups_[group].adapter == nullptr ? nullptr : groups_[group].adapter->At(site);
  }
  void ListBlocks(int block_rows);
  void Project(int group, std::span<const int32_t> rows, Range panels) const;
  void FetchNextDowns(Range share, int panels, FetchList& list) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;

  // Of the step. With no adapter in it, there are no groups.
  std::vector<int32_t> order_;
  std::vector<Group> groups_;
  std::vector<Chunk> chunks_;
  std::vector<int> group_of_;  // By row.

  // Of the product.
  int site_ = kNoSite;
  Rows in_;
  Rows low_;
  int block_rows_ = 0;
  int most_panels_ = 0;
  bool apart_ = false;  // Whether projecting down is a loop of its own after all.
  std::vector<AdaptedRows> adapted_;
  std::vector<size_t> block_starts_;  // In `adapted_`, and then its end.

  std::vector<int> next_sites_;  // By site, the one that followed it last time.
  Scratch low_room_;
  std::vector<FetchList> fetches_;  // By thread.
};

}  // namespace sardine::kernels::cpu
