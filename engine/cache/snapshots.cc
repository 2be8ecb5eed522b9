// The part of a sequence's cache that is for models with recurrent layers.
#include <algorithm>
#include <utility>

#include "engine/cache/sequence_cache.h"

namespace sardine::cache {

using kernels::kPageTokens;

// It takes the cache's pages whether it can skip them or not, and skips to the last snapshot.
void SequenceCache::ReuseSnapshots(Text text, int32_t end) {
  while (MayShare(shared_, end)) {
    const std::optional<int32_t> page = pool_.Find(prefix_, text.PageAt(shared_));
    if (!page || pool_.Written(*page) < std::min(kPageTokens, committed_ - shared_ * kPageTokens)) {
      break;
    }
    if (!MayShare(shared_, end - kSnapshotMargin) && pool_.SnapshotOf(*page) == kNoPage) break;
    AdoptNext(*page);
    diverges_ = shared_ * kPageTokens;
  }
  for (int32_t index = shared_; index * kPageTokens > committed_; --index) {
    const int32_t snapshot = pool_.SnapshotOf(pages_[index - 1]);
    if (snapshot == kNoPage) continue;
    state_.StartFrom(snapshot);
    committed_ = index * kPageTokens;
  }
}

// Along a sequence's pages, sharers only ever leave. So where their number falls, one diverges.
int32_t SequenceCache::ForkPosition(int32_t position) const {
  int32_t index = position / kPageTokens;
  if (!recurrent() || index >= shared_) return 0;
  const int32_t sharers = pool_.Sharers(pages_[index]);
  if (sharers == 1) return 0;
  while (index < shared_ && pool_.Sharers(pages_[index]) == sharers) ++index;
  return index * kPageTokens;
}

int32_t SequenceCache::NextFork(int32_t position) const {
  const int32_t fork = ForkPosition(position);
  return fork == 0 ? kNoPage : pages_[fork / kPageTokens - 1];
}

int32_t SequenceCache::ChunkEnd(int32_t start, int32_t end) const {
  const int32_t fork = ForkPosition(start);
  return fork == 0 ? end : std::min(end, fork);
}

// What must be available for it to take one more state that only it gains from. Where it shares its
// start, that leaves room for the snapshot that all the sharers need.
int32_t SequenceCache::RoomForOwnUse() const {
  return (shared_ > 0 && pool_.Sharers(pages_[0]) > 1 ? 2 : 1) * pool_.state_blocks();
}

bool SequenceCache::PrepareDraft() {
  return !recurrent() || (pool_.available() >= RoomForOwnUse() && state_.ReserveForDraft());
}

void SequenceCache::AddStateToStep(kernels::Range positions, int32_t drafted, kernels::Batch& batch,
                                   std::vector<int32_t>& held) {
  int32_t stored = positions.begin;
  for (int32_t i = stored / kPageTokens; i < shared_ && stored >= i * kPageTokens; ++i) {
    stored = std::max(stored, i * kPageTokens + pool_.Written(pages_[i]));
  }
  batch.stored.push_back(stored);

  const int32_t last = positions.end / kPageTokens * kPageTokens;
  const int32_t in_reply = last > sharing_.prompt && last <= sharing_.tokens ? last : 0;
  std::vector<SequenceState::Wanted> wanted = {{ForkPosition(positions.begin)},
                                               {diverges_},
                                               {published_, RoomForOwnUse()},
                                               {in_reply, RoomForOwnUse()}};
  std::erase_if(wanted, [&](const SequenceState::Wanted& each) {
    return each.position <= positions.begin || each.position > positions.end ||
           pool_.SnapshotOf(pages_[each.position / kPageTokens - 1]) != kNoPage;
  });
  constexpr auto kPosition = &SequenceState::Wanted::position;
  std::ranges::stable_sort(wanted, {}, kPosition);
  wanted.erase(std::ranges::unique(wanted, {}, kPosition).begin(), wanted.end());
  state_.AddToStep(positions, drafted, wanted, batch, held);
}

// Nobody knows where a reply will end, so each of its pages gets the snapshot from the one before.
void SequenceCache::CommitState(int32_t end) {
  for (const auto& [position, state] : state_.Commit(end)) {
    const int32_t index = position / kPageTokens - 1;
    if (index >= shared_ || pool_.SnapshotOf(pages_[index]) != kNoPage) continue;
    pool_.SetSnapshot(pages_[index], state);
    if (position <= sharing_.prompt) continue;
    if (const int32_t before = std::exchange(last_in_reply_, index); before >= 0) {
      pool_.DropSnapshot(pages_[before]);
    }
  }
}

}  // namespace sardine::cache
