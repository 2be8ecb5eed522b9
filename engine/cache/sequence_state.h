#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/cache/page_pool.h"
#include "kernels/batch.h"

namespace sardine::cache {

// The recurrent states that one sequence holds. Its own is updated in place. A snapshot is never
// written again, so a step reads it and writes the sequence's own, and nothing is ever copied.
class SequenceState {
 public:
  struct Snapshot {
    int32_t position = 0;  // It has read the tokens before this.
    int32_t state = kNoPage;
  };

  struct Wanted {
    int32_t position = 0;
    int32_t room = 0;  // It is taken only if so many blocks are available.
  };

  // `pool` must outlive it.
  explicit SequenceState(PagePool& pool) : pool_(pool) {}
  SequenceState(const SequenceState&) = delete;
  SequenceState& operator=(const SequenceState&) = delete;
  ~SequenceState() { Clear(); }

  bool reserved() const { return own_ != kNoPage; }
  // These two give false if there is no room.
  bool Reserve() { return Take(own_); }
  bool ReserveForDraft() { return Take(after_draft_); }

  void StartFrom(int32_t snapshot);

  // The batch's last sequence has these positions, of which the last `drafted` may be rejected.
  // The snapshots' positions must rise. The step gets a reference to each state that it reads or
  // writes, listed in `held`.
  void AddToStep(kernels::Range positions, int32_t drafted, std::span<const Wanted> snapshots,
                 kernels::Batch& batch, std::vector<int32_t>& held);

  // Goes back to the state before the draft, which is at `position`.
  void RejectDraft(int32_t position);
  // The positions up to `end` stand. Gives the snapshots among them, which their step still holds.
  std::vector<Snapshot> Commit(int32_t end);
  void Clear();

 private:
  bool Take(int32_t& state);
  void Drop(int32_t& state);

  PagePool& pool_;
  int32_t own_ = kNoPage;
  int32_t after_draft_ = kNoPage;
  int32_t source_ = kNoPage;       // The snapshot that its next step starts from.
  std::vector<Snapshot> pending_;  // Of its steps in flight.
};

}  // namespace sardine::cache
