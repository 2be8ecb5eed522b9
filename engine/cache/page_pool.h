#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/batch.h"

namespace sardine::cache {

// Names a run of full pages from the start of a sequence. An id is never given out twice, so a page
// is found by its parent's id and its own tokens, with no hash that could collide.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;
// An empty prefix of its own, whose pages only those who know `owner` find. That is below 2^63.
constexpr PrefixId PrivateRoot(uint64_t owner) { return ~owner; }

// Counts the references to the KV pages, and is the prefix cache: a published page that nobody
// holds keeps its content until its room is needed, the least recently used first.
//
// A page may be published before it is written, so that all who need it hold the same one. If they
// all let go before it is complete, it is forgotten.
class PagePool {
 public:
  // All that a page's keys and values follow from, besides the pages before it.
  struct Content {
    std::span<const int32_t, kernels::kPageTokens> tokens;
    int32_t rope_set = 0;  // As in Batch.
  };

  explicit PagePool(int32_t pages) : capacity_(pages) {}

  int32_t capacity() const { return capacity_; }
  int32_t in_use() const { return in_use_; }
  int32_t evictable() const { return static_cast<int32_t>(evictable_.size()); }
  int32_t available() const { return capacity_ - in_use_; }

  // A page with one reference. One must be available. Pages that were used before go first, so that
  // the rest need never be backed by memory.
  int32_t Allocate();
  void Retain(int32_t page);
  // Drops one reference to each. The last page becomes the first to be evicted, since a prefix is
  // of no use without its start.
  void Release(std::span<const int32_t> pages);

  std::optional<int32_t> Find(PrefixId parent, Content content) const;
  // Lets Find give a held page. Find must not know this content yet.
  void Publish(int32_t page, PrefixId parent, Content content, uint64_t tenant = 0);
  // The prefix that ends with a published page.
  PrefixId PrefixOf(int32_t page) const { return pages_[page].prefix; }

  // How many of a held page's positions may be read. It is 0 after Allocate.
  int32_t Written(int32_t page) const { return pages_[page].written; }
  void SetWritten(int32_t page, int32_t positions) { pages_[page].written = positions; }

  // Unpublishes the pages of one tenant, or every page.
  void ClearCache(std::optional<uint64_t> tenant = {});

 private:
  using Key = std::tuple<PrefixId, int32_t, std::array<int32_t, kernels::kPageTokens>>;

  struct Page {
    int32_t references = 0;
    int32_t written = 0;
    PrefixId prefix = kEmptyPrefix;  // Unless it is published.
    Key key;
    uint64_t tenant = 0;
    std::list<int32_t>::iterator place;  // In `evictable_`, while it is there.
  };

  static Key KeyOf(PrefixId parent, Content content);
  void Unpublish(Page& page);

  int32_t capacity_;
  int32_t in_use_ = 0;
  std::vector<Page> pages_;  // Those handed out so far.
  std::vector<int32_t> free_;
  std::list<int32_t> evictable_;  // The next to go is first.
  absl::flat_hash_map<Key, int32_t> published_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace sardine::cache
