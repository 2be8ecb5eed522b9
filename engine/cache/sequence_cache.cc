#include "engine/cache/sequence_cache.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/conditioning.h"

namespace sardine::cache {
namespace {

using kernels::kPageTokens;

int32_t PagesFor(int32_t positions) { return CeilDiv(positions, kPageTokens); }

}  // namespace

// A page is found through those before it, so each thing is named only where it starts to count.
PagePool::Content SequenceCache::Text::PageAt(int32_t index) const {
  const int32_t start = index * kPageTokens;
  PagePool::Content content = {tokens.subspan(start).first<kPageTokens>(), rope_set};
  if (conditioning == nullptr) return content;
  if (index == 0 && conditioning->variant != 0) content.given = Cat(conditioning->variant);
  const std::vector<kernels::Inset>& insets = conditioning->insets;
  for (auto inset = std::ranges::lower_bound(insets, start, {}, &kernels::Inset::start);
       inset != insets.end() && inset->start < start + kPageTokens; ++inset) {
    content.given += Cat("@", inset->start, ":", inset->key.size(), ":", inset->key);
  }
  return content;
}

SequenceCache::SequenceCache(PagePool& pool, Sharing sharing)
    : pool_(pool),
      sharing_(sharing),
      held_(pool.groups().size()),
      prefix_(sharing.root),
      state_(pool) {}

int32_t SequenceCache::PageAt(int32_t index, int group) const {
  return group == 0 ? pages_[index] : pool_.WindowOf(pages_[index], group);
}

bool SequenceCache::MayShare(int32_t index, int32_t end) const {
  return (index + 1) * kPageTokens <= std::min(end, sharing_.tokens);
}

int64_t SequenceCache::BlocksWanted(int32_t end, int32_t rows) const {
  int64_t blocks = state_.reserved() ? 0 : pool_.state_blocks();
  for (int group = 0; group < groups(); ++group) {
    const CacheGroup& kind = pool_.groups()[group];
    const int64_t held = group == 0 ? std::ssize(pages_) : held_[group].size();
    const int64_t most =
        std::min<int64_t>(PagesFor(end) - held_[group].begin, kind.MostPages(rows));
    blocks += kind.blocks * std::max<int64_t>(0, most - held);
  }
  return blocks;
}

bool SequenceCache::Reserve(int32_t end) {
  if (recurrent() && !state_.Reserve()) return false;
  while (std::ssize(pages_) < PagesFor(end)) {
    const int32_t page = pool_.Allocate();
    if (page == kNoPage) return false;
    pages_.push_back(page);
  }
  return true;
}

// A page at a time in all groups, so that none takes room that it cannot use.
int32_t SequenceCache::Extend(int32_t end) {
  auto index = static_cast<int32_t>(pages_.size());
  for (int group = 1; group < groups(); ++group) index = std::min(index, held_[group].end);
  for (; index < PagesFor(end); ++index) {
    if (!Reserve((index + 1) * kPageTokens)) return index * kPageTokens;
    for (int group = 1; group < groups(); ++group) {
      if (held_[group].end > index) continue;
      if (!pool_.HoldWindow(pages_[index], group)) return index * kPageTokens;
      ++held_[group].end;
    }
  }
  return end;
}

void SequenceCache::Reuse(Text text, int32_t end) {
  if (recurrent()) return ReuseSnapshots(text, end);
  if (shared_ != committed_ / kPageTokens || !MayShare(shared_, end)) return;
  std::vector<int32_t> found;
  size_t usable = 0;
  int32_t position = committed_;
  int32_t written = shared_ * kPageTokens;
  std::vector<kernels::Range> unbroken = held_;  // Where the last run of window pages begins.
  for (int32_t index = shared_; MayShare(index, end); ++index) {
    const PrefixId parent = found.empty() ? prefix_ : pool_.PrefixOf(found.back());
    const std::optional<int32_t> page = pool_.Find(parent, text.PageAt(index));
    if (!page) break;
    found.push_back(*page);
    if (written == index * kPageTokens) written += pool_.Written(*page);
    bool resumes = written >= committed_;
    for (int group = 1; group < groups(); ++group) {
      const bool lost = written > index * kPageTokens && pool_.WindowOf(*page, group) == kNoPage;
      if (lost) unbroken[group].begin = index + 1;
      resumes &= unbroken[group].begin <= pool_.groups()[group].FirstPage(written);
    }
    if (resumes) {
      usable = found.size();
      position = written;
    }
  }
  if (usable == 0) return;

  // Its own pages at those places go, written or not: the cache's hold the same bits.
  std::vector<int32_t> pages = pages_;
  pages.resize(std::max(pages.size(), shared_ + usable));
  std::copy_n(found.begin(), usable, pages.begin() + shared_);
  for (size_t i = 0; i < usable; ++i) pool_.Retain(found[i]);
  MoveWindowsTo(position, pages);
  pool_.Release(std::span(pages_).subspan(shared_, std::min(usable, pages_.size() - shared_)));
  pages_ = std::move(pages);
  for (size_t i = 0; i < usable; ++i) ShareNext();
  committed_ = position;
}

void SequenceCache::PublishAhead(Text text, int32_t end) {
  if (recurrent()) end -= kSnapshotMargin;
  if (!MayShare(shared_, end) || pool_.Find(prefix_, text.PageAt(shared_))) return;
  while (MayShare(shared_, end)) PublishNext(text);
  published_ = shared_ * kPageTokens;
}

void SequenceCache::SkipWritten() {
  if (recurrent()) return;
  int32_t end = committed_;
  for (int32_t i = end / kPageTokens; i < shared_ && end >= i * kPageTokens; ++i) {
    end = std::max(end, i * kPageTokens + pool_.Written(pages_[i]));
  }
  if (end == committed_) return;
  MoveWindowsTo(end, pages_);
  committed_ = end;
}

int32_t SequenceCache::Frontier() const {
  if (recurrent() || committed_ >= shared_ * kPageTokens) return kNoPage;
  return pages_[committed_ / kPageTokens];
}

void SequenceCache::AddToStep(int32_t start, int32_t end, int32_t drafted, kernels::Batch& batch,
                              std::vector<int32_t>& held) {
  if (recurrent()) AddStateToStep({start, end}, drafted, batch, held);
  int first_table = 0;
  for (int group = 0; group < groups(); ++group) {
    const CacheGroup& kind = pool_.groups()[group];
    const auto tables = std::span(batch.tables).subspan(first_table, kind.blocks);
    first_table += kind.blocks;
    for (kernels::PageTables& table : tables) table.Begin(kind.FirstPage(start));
    for (int32_t index = kind.FirstPage(start); index < PagesFor(end); ++index) {
      const int32_t page = PageAt(index, group);
      pool_.Retain(page);
      held.push_back(page);
      const std::span<const int32_t> blocks = pool_.BlocksOf(page);
      for (size_t i = 0; i < tables.size(); ++i) tables[i].pages.push_back(blocks[i]);
    }
  }
}

void SequenceCache::Commit(Text text, int32_t end) {
  for (int32_t i = committed_ / kPageTokens; i * kPageTokens < end; ++i) {
    const int32_t written = std::min(kPageTokens, end - i * kPageTokens);
    pool_.SetWritten(pages_[i], std::max(written, pool_.Written(pages_[i])));
  }
  committed_ = end;
  while (MayShare(shared_, end)) {
    const std::optional<int32_t> copy = pool_.Find(prefix_, text.PageAt(shared_));
    // Others may hold a copy that they have yet to complete. A later step tries again.
    if (copy && pool_.Written(*copy) < kPageTokens) break;
    copy ? AdoptNext(*copy) : PublishNext(text);
  }
  for (int group = 1; group < groups(); ++group) {
    const int32_t first = pool_.groups()[group].FirstPage(end);
    ReleaseWindows(group, {std::exchange(held_[group].begin, first), first});
  }
  if (recurrent()) CommitState(end);
}

int32_t SequenceCache::RollBack(int32_t end) {
  const int32_t kept = PagesFor(end);
  for (int group = 1; group < groups(); ++group) {
    ReleaseWindows(group, {kept, std::exchange(held_[group].end, kept)});
  }
  pool_.Release(std::span(pages_).subspan(kept));
  pages_.resize(kept);
  if (!recurrent()) return end;
  state_.RejectDraft(committed_ + 1);
  return committed_ + 1;
}

void SequenceCache::Clear() {
  for (int group = 1; group < groups(); ++group) {
    ReleaseWindows(group, std::exchange(held_[group], {}));
  }
  state_.Clear();
  for (const int32_t page : std::span(pages_).first(shared_)) pool_.AddSharers(page, -1);
  pool_.Release(pages_);
  pages_.clear();
  committed_ = shared_ = diverges_ = published_ = 0;
  last_in_reply_ = -1;
  prefix_ = sharing_.root;
}

void SequenceCache::ReleaseWindows(int group, kernels::Range indices) {
  for (int32_t i = indices.end; i-- > indices.begin;) pool_.Release(PageAt(i, group));
}

// Holds, of `pages`, just the window pages that the row at `position` reads.
void SequenceCache::MoveWindowsTo(int32_t position, std::span<const int32_t> pages) {
  for (int group = 1; group < groups(); ++group) {
    const kernels::Range seen = {pool_.groups()[group].FirstPage(position), PagesFor(position)};
    for (int32_t i = seen.begin; i < seen.end; ++i) pool_.Retain(pool_.WindowOf(pages[i], group));
    ReleaseWindows(group, std::exchange(held_[group], seen));
  }
}

// Takes the cache's copy of its first unshared page, which has all that it has written there.
void SequenceCache::AdoptNext(int32_t page) {
  pool_.Retain(page);
  for (int group = 1; group < groups(); ++group) {
    if (shared_ >= held_[group].begin) pool_.MoveWindow(pages_[shared_], page, group);
  }
  if (shared_ == std::ssize(pages_)) {
    pages_.push_back(page);
  } else {
    pool_.Release(std::exchange(pages_[shared_], page));
  }
  ShareNext();
}

void SequenceCache::PublishNext(Text text) {
  pool_.Publish(pages_[shared_], prefix_, text.PageAt(shared_), sharing_.tenant);
  ShareNext();
}

void SequenceCache::ShareNext() {
  const int32_t page = pages_[shared_++];
  pool_.AddSharers(page, 1);
  prefix_ = pool_.PrefixOf(page);
}

}  // namespace sardine::cache
