#include "engine/cache/sequence_state.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::cache {

bool SequenceState::Take(int32_t& state) {
  if (state == kNoPage) state = pool_.AllocateState();
  return state != kNoPage;
}

void SequenceState::Drop(int32_t& state) {
  if (state != kNoPage) pool_.Release(std::exchange(state, kNoPage));
}

void SequenceState::StartFrom(int32_t snapshot) {
  pool_.Retain(snapshot);
  Drop(source_);
  source_ = snapshot;
}

void SequenceState::AddToStep(kernels::Range positions, int32_t drafted,
                              std::span<const Wanted> snapshots, kernels::Batch& batch,
                              std::vector<int32_t>& held) {
  SARDINE_CHECK(reserved() && (drafted == 0 || after_draft_ != kNoPage));
  if (drafted == 0) Drop(after_draft_);
  std::vector<Snapshot> saves = {{positions.end - drafted, own_}};
  if (drafted > 0) saves.push_back({positions.end, after_draft_});
  for (const Snapshot& save : saves) pool_.Retain(save.state);
  for (const auto& [position, room] : snapshots) {
    const int32_t state = pool_.available() >= room ? pool_.AllocateState() : kNoPage;
    if (state != kNoPage) saves.push_back(pending_.emplace_back(Snapshot{position, state}));
  }
  std::ranges::stable_sort(saves, {}, &Snapshot::position);

  if (source_ != kNoPage) {
    batch.states.Begin(pool_.BlocksOf(held.emplace_back(std::exchange(source_, kNoPage))));
  } else {
    batch.states.Begin(positions.begin == 0 ? std::span<const int32_t>() : pool_.BlocksOf(own_));
  }
  for (const auto& [position, state] : saves) {
    batch.states.AddSave(batch.rows() - (positions.end - position), pool_.BlocksOf(state));
    held.push_back(state);
  }
}

void SequenceState::RejectDraft(int32_t position) {
  Drop(after_draft_);
  std::erase_if(pending_, [position](const Snapshot& each) { return each.position > position; });
}

std::vector<SequenceState::Snapshot> SequenceState::Commit(int32_t end) {
  if (after_draft_ != kNoPage) {
    std::swap(own_, after_draft_);
    Drop(after_draft_);
  }
  const auto later = std::ranges::upper_bound(pending_, end, {}, &Snapshot::position);
  std::vector<Snapshot> done(pending_.begin(), later);
  pending_.erase(pending_.begin(), later);
  return done;
}

void SequenceState::Clear() {
  for (int32_t* state : {&own_, &after_draft_, &source_}) Drop(*state);
  pending_.clear();
}

}  // namespace sardine::cache
