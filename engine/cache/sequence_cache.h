#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/cache/page_pool.h"
#include "kernels/batch.h"

namespace sardine::cache {

// One sequence's pages, in every group. It answers the scheduler in positions and blocks.
//
// The `full` pages of a prompt are taken at once and published while still empty, so prompts that
// start alike hold the same ones. One holder computes on from where they are written, and the
// others skip that. Window pages are taken a chunk at a time and let go once they are out of sight.
// So a sequence can skip to a position only while the window before it is still in the pool.
//
// No sequence writes a position that another may read: one that must compute a cached position
// again, to get its window back, does so in pages of its own.
class SequenceCache {
 public:
  // What the pages follow from.
  struct Text {
    std::span<const int32_t> tokens;
    int32_t rope_set = 0;
  };

  // Who may find its pages.
  struct Sharing {
    PrefixId root = kEmptyPrefix;  // What its first page is published under.
    int32_t tokens = 0;            // Only the pages within this many are.
    uint64_t tenant = 0;
  };

  // `pool` must outlive it.
  SequenceCache(PagePool& pool, Sharing sharing);
  SequenceCache(const SequenceCache&) = delete;
  SequenceCache& operator=(const SequenceCache&) = delete;
  ~SequenceCache() { Clear(); }

  // The positions that may be read.
  int32_t committed() const { return committed_; }

  // The blocks that it has yet to take, at most, to compute up to `end` in chunks of `rows`.
  int64_t BlocksWanted(int32_t end, int32_t rows) const;
  // Takes `full` pages up to `end`. If the pool runs out it keeps what it got, and gives false.
  bool Reserve(int32_t end);
  // Takes pages in every group up to `end`, or until the pool runs out. Gives how far that is.
  int32_t Extend(int32_t end);

  // Takes the longest prefix within `end` that the cache has or that others are computing, and
  // skips what is written of it. No step in flight may have rows of the sequence.
  void Reuse(Text text, int32_t end);
  // Publishes its reserved pages within `end`, unless the cache has copies that it could not use.
  void PublishAhead(Text text, int32_t end);
  // Moves past what others have written to its shared pages. It must follow each step's commits,
  // while the step still holds the window pages that it wrote.
  void SkipWritten();
  // Its first page that is shared and not complete, or kNoPage. Sequences that have any such page
  // in common have this one in common, so it stands for all the work that they could do twice.
  int32_t Frontier() const;

  // Adds its page tables for the rows from `start` to `end` to a batch. The step gets a reference
  // to each page that they read or write, listed in `held`.
  void AddToStep(int32_t start, int32_t end, kernels::Batch& batch, std::vector<int32_t>& held);
  // The positions up to `end` are written. Others may now read them, and the window moves on.
  void Commit(Text text, int32_t end);
  // Gives back the pages past `end`. What is left in the last one is overwritten before it is read.
  void RollBack(int32_t end);
  // Gives back every page.
  void Clear();

 private:
  int groups() const { return static_cast<int>(held_.size()); }
  int32_t PageAt(int32_t index, int group) const;
  bool MayShare(int32_t index, int32_t end) const;
  void ReleaseWindows(int group, kernels::Range indices);
  void MoveWindowsTo(int32_t position, std::span<const int32_t> pages);
  void AdoptNext(int32_t page);
  void PublishNext(Text text);

  PagePool& pool_;
  const Sharing sharing_;
  std::vector<int32_t> pages_;  // Those of the `full` group.
  // By group, the indices of the window pages that it holds. The entry of `full` is empty.
  std::vector<kernels::Range> held_;
  int32_t committed_ = 0;
  int32_t shared_ = 0;  // The first pages, which went through the prefix cache.
  PrefixId prefix_;     // Theirs.
};

}  // namespace sardine::cache
