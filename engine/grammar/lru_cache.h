#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace sardine::grammar {

// Shared values by key, up to a number of bytes. Thread-safe, and the lock is held only briefly.
template <typename T>
class LruCache {
 public:
  // With kNo, a cache that another thread is using finds nothing and keeps nothing.
  enum class Wait { kNo, kYes };

  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  // Or null.
  std::shared_ptr<const T> Find(const std::string& key, Wait wait) {
    const std::unique_lock lock = Lock(wait);
    if (!lock) return nullptr;
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void Insert(std::string key, std::shared_ptr<const T> value, int64_t bytes, Wait wait) {
    bytes += std::ssize(key) + kEntryBytes;
    if (bytes > capacity_) return;
    std::list<Entry> evicted;  // Freed after the lock is.
    const std::unique_lock lock = Lock(wait);
    if (!lock || places_.contains(key)) return;
    entries_.push_front({std::move(key), std::move(value), bytes});
    places_.emplace(entries_.front().key, entries_.begin());
    for (bytes_ += bytes; bytes_ > capacity_;) {
      bytes_ -= entries_.back().bytes;
      places_.erase(entries_.back().key);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

 private:
  static constexpr int64_t kEntryBytes = 200;

  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    int64_t bytes;
  };

  std::unique_lock<std::mutex> Lock(Wait wait) {
    return wait == Wait::kYes ? std::unique_lock(mutex_)
                              : std::unique_lock(mutex_, std::try_to_lock);
  }

  const int64_t capacity_;
  std::mutex mutex_;
  int64_t bytes_ = 0;
  std::list<Entry> entries_;  // The most recently used first.
  absl::flat_hash_map<absl::string_view, typename std::list<Entry>::iterator> places_;
};

}  // namespace sardine::grammar
