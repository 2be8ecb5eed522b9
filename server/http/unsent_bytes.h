#pragma once

#include <cstdint>
#include <mutex>

#include "base/shared_limit.h"

namespace sardine::http {

// Of all a server's replies, the bytes that their clients have not read. Thread-safe.
class UnsentBytes {
 public:
  explicit UnsentBytes(int64_t limit) : bytes_(limit) {}

  // As SharedLimit's.
  bool Allows(uint64_t tenant, int64_t bytes) const {
    const std::scoped_lock lock(mutex_);
    return bytes_.Allows(tenant, bytes);
  }
  void Add(uint64_t tenant, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    bytes_.Add(tenant, bytes);
  }

 private:
  mutable std::mutex mutex_;
  SharedLimit bytes_;
};

}  // namespace sardine::http
