#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/cache/page_pool.h"
#include "engine/cache/sequence_state.h"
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
//
// With recurrent layers, it can skip only to a snapshot. It holds the cached pages past that too,
// and computes their rows again for its state without storing them. It takes snapshots where it
// diverges from the cache or from a sharer, near the end of its prompt, and at the last page of its
// reply. Such a model has no window group.
class SequenceCache {
 public:
  // What the pages follow from.
  struct Text {
    std::span<const int32_t> tokens;
    int32_t rope_set = 0;
    const kernels::Conditioning* conditioning = nullptr;

    PagePool::Content PageAt(int32_t index) const;
  };

  // Who may find its pages.
  struct Sharing {
    PrefixId root = kEmptyPrefix;  // What its first page is published under.
    int32_t tokens = 0;            // Only the pages within this many are.
    uint64_t tenant = 0;
    int32_t prompt = 0;  // Its length.
  };

  // A prompt's snapshot is at least so many tokens before its last. A chat template may end with
  // some, such as <think>, that the next turn's prompt leaves out.
  static constexpr int32_t kSnapshotMargin = 8;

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

  // With recurrent layers, these take the place of those two. The fork is the last page from
  // `position` on that all who share that position have, or kNoPage if nobody does. Of those with
  // one fork only one may be in a step, and its chunk must end there.
  int32_t NextFork(int32_t position) const;
  int32_t ChunkEnd(int32_t start, int32_t end) const;
  // Takes room for the state after a draft, or gives false.
  bool PrepareDraft();

  // Adds its page tables for the rows from `start` to `end` to a batch. The step gets a reference
  // to each page that they read or write, listed in `held`. The last `drafted` rows are a draft.
  void AddToStep(int32_t start, int32_t end, int32_t drafted, kernels::Batch& batch,
                 std::vector<int32_t>& held);
  // The positions up to `end` are written. Others may now read them, and the window moves on.
  void Commit(Text text, int32_t end);
  // A draft stands only up to `end`. Gives back the pages past that. What is left in the last one
  // is overwritten before it is read. Gives how far to commit: a state goes back to before the
  // draft.
  int32_t RollBack(int32_t end);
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
  void ShareNext();

  // These are in snapshots.cc.
  bool recurrent() const { return pool_.state_blocks() > 0; }
  void ReuseSnapshots(Text text, int32_t end);
  int32_t ForkPosition(int32_t position) const;
  int32_t RoomForOwnUse() const;
  void AddStateToStep(kernels::Range positions, int32_t drafted, kernels::Batch& batch,
                      std::vector<int32_t>& held);
  void CommitState(int32_t end);

  PagePool& pool_;
  const Sharing sharing_;
  std::vector<int32_t> pages_;  // Those of the `full` group.
  // By group, the indices of the window pages that it holds. The entry of `full` is empty.
  std::vector<kernels::Range> held_;
  int32_t committed_ = 0;
  int32_t shared_ = 0;  // The first pages, which went through the prefix cache.
  PrefixId prefix_;     // Theirs.

  SequenceState state_;
  int32_t diverges_ = 0;        // Where the pages that it found end.
  int32_t published_ = 0;       // Where those that it published ahead do.
  int32_t last_in_reply_ = -1;  // The index of the page with its reply's snapshot.
};

}  // namespace sardine::cache
