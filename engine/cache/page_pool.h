#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "engine/cache/cache_layout.h"
#include "kernels/batch.h"

namespace sardine::cache {

// Names a run of complete pages from the start of a sequence. An id is never given out twice, so a
// page is found by its parent's id and its own tokens, with no hash that could collide.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;
// An empty prefix of its own, whose pages only those who know `owner` find. That is below 2^63.
constexpr PrefixId PrivateRoot(uint64_t owner) { return ~owner; }

inline constexpr int32_t kNoPage = -1;

// Hands out the pages of every group from one budget of blocks, counts their references, and is the
// prefix cache: a published page that nobody holds keeps its content until its room is needed, the
// least recently used first.
//
// Only pages of the `full` group are published. A window group's page belongs to the `full` page of
// the same positions and is found through it, but is held and evicted by itself. A recurrent
// state counts as a page too, and as a snapshot it belongs to the `full` page that it follows.
//
// A page may be published before it is written, so that all who need it hold the same one. If they
// all let go before it is complete, it is forgotten.
class PagePool {
 public:
  // All that a page's keys and values follow from, besides the pages before it.
  struct Content {
    std::span<const int32_t, kernels::kPageTokens> tokens;
    int32_t rope_set = 0;  // As in Batch.
    std::string given;     // Names the weights and the pictures that first count on this page.
  };

  PagePool(std::vector<CacheGroup> groups, int32_t blocks, int32_t state_blocks)
      : groups_(std::move(groups)), capacity_(blocks), state_blocks_(state_blocks) {}

  const std::vector<CacheGroup>& groups() const { return groups_; }

  // In blocks.
  int32_t capacity() const { return capacity_; }
  int32_t state_blocks() const { return state_blocks_; }
  int32_t in_use() const { return in_use_; }
  int32_t evictable() const { return evictable_blocks_; }
  int32_t available() const { return capacity_ - in_use_; }

  // A `full` page with one reference, or kNoPage if too few blocks are available.
  int32_t Allocate() { return NewPage(0); }
  int32_t AllocateState() { return NewPage(static_cast<int>(groups_.size())); }
  void Retain(int32_t page) {
    if (uses_[page].references++ == 0) OnFirstReference(page);
  }
  void Release(int32_t page) {
    SARDINE_CHECK(uses_[page].references > 0);
    if (--uses_[page].references == 0) OnLastRelease(page);
  }
  // The last page becomes the first to be evicted, since a prefix is of no use without its start.
  void Release(std::span<const int32_t> pages);

  // One for each of its group's page tables.
  std::span<const int32_t> BlocksOf(int32_t page) const {
    const int32_t& only = uses_[page].only_block;
    return only >= 0 ? std::span(&only, 1) : std::span<const int32_t>(pages_[page].blocks);
  }

  // The page of a window group that belongs to a `full` page, or kNoPage.
  int32_t WindowOf(int32_t page, int group) const { return pages_[page].windows[group - 1]; }
  // Takes a reference to that page, which is allocated if there is none. False if there is no room.
  bool HoldWindow(int32_t page, int group);
  // Makes a reference to the window page of `from` into one to that of `to`, which has the same
  // content. If `to` has none, it gets that of `from`.
  void MoveWindow(int32_t from, int32_t to, int group);

  // The state after a `full` page's last position, or kNoPage.
  int32_t SnapshotOf(int32_t page) const { return pages_[page].windows.back(); }
  // The page must have none, and the state must be held and never be written again.
  void SetSnapshot(int32_t page, int32_t state);
  void DropSnapshot(int32_t page);

  // How many sequences have got a `full` page from the prefix cache or put it there, and hold it.
  int32_t Sharers(int32_t page) const { return pages_[page].sharers; }
  void AddSharers(int32_t page, int32_t count) { pages_[page].sharers += count; }

  std::optional<int32_t> Find(PrefixId parent, Content content) const;
  // Lets Find give a held page. Find must not know this content yet.
  void Publish(int32_t page, PrefixId parent, Content content, uint64_t tenant = 0);
  // The prefix that ends with a published page.
  PrefixId PrefixOf(int32_t page) const { return pages_[page].prefix; }

  // How many of a `full` page's positions may be read, in its window pages too. At first none.
  int32_t Written(int32_t page) const { return pages_[page].written; }
  void SetWritten(int32_t page, int32_t positions) { pages_[page].written = positions; }

  // Unpublishes the pages of one tenant, or every page.
  void ClearCache(std::optional<uint64_t> tenant = {});

 private:
  using Key = std::tuple<PrefixId, int32_t, std::array<int32_t, kernels::kPageTokens>, std::string>;

  // Each step touches this for every page that it reads, so it is kept small and apart.
  struct Use {
    int32_t references = 0;
    int32_t only_block = -1;  // If the page has just one.
  };

  struct Page {
    int32_t group = 0;
    absl::InlinedVector<int32_t, 4> blocks;
    std::list<int32_t>::iterator place;  // In `evictable_`, while it is there.
    int32_t owner = kNoPage;             // Of a window page or a snapshot, unless that is gone.
    // The rest is for a `full` page.
    int32_t written = 0;
    int32_t sharers = 0;
    absl::InlinedVector<int32_t, 4> windows;  // And then the snapshot.
    PrefixId prefix = kEmptyPrefix;           // Unless it is published.
    uint64_t tenant = 0;
    Key key;
  };

  static Key KeyOf(PrefixId parent, Content content);
  int32_t NewPage(int group);
  int32_t TakeBlock();
  void OnFirstReference(int32_t page);
  void OnLastRelease(int32_t page);
  bool IsWorthKeeping(int32_t page) const;
  void Evict(int32_t page);
  void Free(int32_t page);
  void Disown(int32_t& page);
  void Unpublish(Page& page);

  const std::vector<CacheGroup> groups_;
  const int32_t capacity_;
  const int32_t state_blocks_;
  int32_t in_use_ = 0;
  int32_t evictable_blocks_ = 0;
  int32_t touched_blocks_ = 0;  // Those from here on have never been handed out.
  std::vector<int32_t> free_blocks_;
  std::vector<Page> pages_;
  std::vector<Use> uses_;  // One for each page.
  std::vector<int32_t> free_pages_;
  std::list<int32_t> evictable_;  // The next to go is first.
  absl::flat_hash_map<Key, int32_t> published_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace sardine::cache
