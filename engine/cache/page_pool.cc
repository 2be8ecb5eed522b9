#include "engine/cache/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::cache {

int32_t PagePool::NewPage(int group) {
  const int32_t blocks = group == std::ssize(groups_) ? state_blocks_ : groups_[group].blocks;
  if (blocks > available()) return kNoPage;
  Page page = {.group = group};
  for (int32_t i = 0; i < blocks; ++i) page.blocks.push_back(TakeBlock());
  if (group == 0) page.windows.assign(groups_.size(), kNoPage);
  in_use_ += blocks;
  if (free_pages_.empty()) {
    free_pages_.push_back(static_cast<int32_t>(pages_.size()));
    pages_.emplace_back();
    uses_.emplace_back();
  }
  const int32_t id = free_pages_.back();
  free_pages_.pop_back();
  uses_[id] = {.references = 1, .only_block = blocks == 1 ? page.blocks[0] : -1};
  pages_[id] = std::move(page);
  return id;
}

// Blocks that were used before go first, so that the rest need never be backed by memory.
int32_t PagePool::TakeBlock() {
  if (free_blocks_.empty() && touched_blocks_ < capacity_) return touched_blocks_++;
  while (free_blocks_.empty()) {
    SARDINE_CHECK(!evictable_.empty());
    Evict(evictable_.front());
  }
  const int32_t block = free_blocks_.back();
  free_blocks_.pop_back();
  return block;
}

void PagePool::OnFirstReference(int32_t page) {
  SARDINE_CHECK(IsWorthKeeping(page));
  evictable_.erase(pages_[page].place);
  const auto blocks = static_cast<int32_t>(BlocksOf(page).size());
  evictable_blocks_ -= blocks;
  in_use_ += blocks;
}

void PagePool::OnLastRelease(int32_t page) {
  const auto blocks = static_cast<int32_t>(BlocksOf(page).size());
  in_use_ -= blocks;
  if (!IsWorthKeeping(page)) return Free(page);
  evictable_blocks_ += blocks;
  pages_[page].place = evictable_.insert(evictable_.end(), page);
}

void PagePool::Release(std::span<const int32_t> pages) {
  for (size_t i = pages.size(); i-- > 0;) Release(pages[i]);
}

bool PagePool::IsWorthKeeping(int32_t page) const {
  const int32_t full = pages_[page].group == 0 ? page : pages_[page].owner;
  return full != kNoPage && pages_[full].prefix != kEmptyPrefix &&
         pages_[full].written == kernels::kPageTokens;
}

void PagePool::Evict(int32_t page) {
  evictable_.erase(pages_[page].place);
  evictable_blocks_ -= static_cast<int32_t>(BlocksOf(page).size());
  Free(page);
}

// Nothing can find its window pages afterwards, so they go too, at once or when they are released.
void PagePool::Free(int32_t page) {
  Page& freed = pages_[page];
  if (freed.prefix != kEmptyPrefix) Unpublish(freed);
  if (freed.owner != kNoPage) pages_[freed.owner].windows[freed.group - 1] = kNoPage;
  for (int32_t& window : freed.windows) Disown(window);
  free_blocks_.insert(free_blocks_.end(), freed.blocks.begin(), freed.blocks.end());
  free_pages_.push_back(page);
}

void PagePool::Disown(int32_t& page) {
  const int32_t lost = std::exchange(page, kNoPage);
  if (lost == kNoPage) return;
  pages_[lost].owner = kNoPage;
  if (uses_[lost].references == 0) Evict(lost);
}

void PagePool::SetSnapshot(int32_t page, int32_t state) {
  SARDINE_CHECK(SnapshotOf(page) == kNoPage && uses_[state].references > 0);
  pages_[state].owner = page;
  pages_[page].windows.back() = state;
}

void PagePool::DropSnapshot(int32_t page) { Disown(pages_[page].windows.back()); }

bool PagePool::HoldWindow(int32_t page, int group) {
  if (const int32_t window = WindowOf(page, group); window != kNoPage) {
    Retain(window);
    return true;
  }
  SARDINE_CHECK(Written(page) == 0);
  const int32_t window = NewPage(group);
  if (window == kNoPage) return false;
  pages_[window].owner = page;
  pages_[page].windows[group - 1] = window;
  return true;
}

void PagePool::MoveWindow(int32_t from, int32_t to, int group) {
  const int32_t own = WindowOf(from, group);
  if (const int32_t other = WindowOf(to, group); other != kNoPage) {
    Retain(other);
    return Release(own);
  }
  pages_[own].owner = to;
  std::swap(pages_[from].windows[group - 1], pages_[to].windows[group - 1]);
}

PagePool::Key PagePool::KeyOf(PrefixId parent, Content content) {
  Key key = {parent, content.rope_set, {}, {}};
  std::get<std::string>(key) = std::move(content.given);
  std::ranges::copy(content.tokens, std::get<2>(key).begin());
  return key;
}

std::optional<int32_t> PagePool::Find(PrefixId parent, Content content) const {
  const auto found = published_.find(KeyOf(parent, std::move(content)));
  if (found == published_.end()) return std::nullopt;
  return found->second;
}

void PagePool::Publish(int32_t page, PrefixId parent, Content content, uint64_t tenant) {
  SARDINE_CHECK(uses_[page].references > 0 && pages_[page].prefix == kEmptyPrefix);
  pages_[page].key = KeyOf(parent, std::move(content));
  pages_[page].tenant = tenant;
  pages_[page].prefix = ++last_prefix_;
  const bool is_new = published_.emplace(pages_[page].key, page).second;
  SARDINE_CHECK(is_new);
}

void PagePool::Unpublish(Page& page) {
  published_.erase(page.key);
  page.prefix = kEmptyPrefix;
}

void PagePool::ClearCache(std::optional<uint64_t> tenant) {
  for (auto entry = published_.begin(); entry != published_.end();) {
    Page& page = pages_[entry++->second];
    if (!tenant || page.tenant == *tenant) Unpublish(page);
  }
  // A `full` page takes its window pages out of the list with it, so those go first.
  for (const bool windows : {true, false}) {
    for (auto entry = evictable_.begin(); entry != evictable_.end();) {
      const int32_t page = *entry++;
      if ((pages_[page].group > 0) == windows && !IsWorthKeeping(page)) Evict(page);
    }
  }
}

}  // namespace sardine::cache
