#include "engine/cache/page_pool.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::cache {

int32_t PagePool::Allocate() {
  int32_t page = 0;
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (std::ssize(pages_) < capacity_) {
    page = static_cast<int32_t>(pages_.size());
    pages_.emplace_back();
  } else {
    SARDINE_CHECK(!evictable_.empty());
    page = evictable_.front();
    evictable_.pop_front();
    Unpublish(pages_[page]);
  }
  pages_[page].references = 1;
  pages_[page].written = 0;
  ++in_use_;
  return page;
}

void PagePool::Retain(int32_t page) {
  if (pages_[page].references++ > 0) return;
  SARDINE_CHECK(pages_[page].prefix != kEmptyPrefix);
  evictable_.erase(pages_[page].place);
  ++in_use_;
}

void PagePool::Release(std::span<const int32_t> pages) {
  for (size_t i = pages.size(); i-- > 0;) {
    Page& page = pages_[pages[i]];
    SARDINE_CHECK(page.references > 0);
    if (--page.references > 0) continue;
    --in_use_;
    if (page.prefix != kEmptyPrefix && page.written < kernels::kPageTokens) Unpublish(page);
    if (page.prefix == kEmptyPrefix) {
      free_.push_back(pages[i]);
    } else {
      page.place = evictable_.insert(evictable_.end(), pages[i]);
    }
  }
}

PagePool::Key PagePool::KeyOf(PrefixId parent, Content content) {
  Key key = {parent, content.rope_set, {}};
  std::ranges::copy(content.tokens, std::get<2>(key).begin());
  return key;
}

std::optional<int32_t> PagePool::Find(PrefixId parent, Content content) const {
  const auto found = published_.find(KeyOf(parent, content));
  if (found == published_.end()) return std::nullopt;
  return found->second;
}

void PagePool::Publish(int32_t page, PrefixId parent, Content content, uint64_t tenant) {
  SARDINE_CHECK(pages_[page].references > 0 && pages_[page].prefix == kEmptyPrefix);
  pages_[page].key = KeyOf(parent, content);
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
  evictable_.remove_if([&](int32_t page) {
    if (pages_[page].prefix != kEmptyPrefix) return false;
    free_.push_back(page);
    return true;
  });
}

}  // namespace sardine::cache
