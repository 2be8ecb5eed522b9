#pragma once

#include <cstdint>
#include <map>

namespace sardine {

// A limit on what tenants hold of something, such as places in a queue or bytes, which none of them
// can use up for the others. One tenant alone may hold the whole limit. Beside others, it may hold
// as much as is left of twice the limit, so two greedy tenants get two thirds each, and the total
// never passes twice the limit. Not thread-safe.
class SharedLimit {
 public:
  explicit SharedLimit(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }

  // Whether the tenant may take so much more.
  bool Allows(uint64_t tenant, int64_t amount) const {
    const int64_t left = 2 * limit_ - total_ - amount;
    const auto held = held_.find(tenant);
    return held == held_.end() ? amount <= limit_ && left >= 0 : held->second + amount <= left;
  }

  // A negative amount gives back.
  void Add(uint64_t tenant, int64_t amount) {
    total_ += amount;
    int64_t& held = held_[tenant];
    held += amount;
    if (held == 0) held_.erase(tenant);
  }

 private:
  int64_t limit_;
  int64_t total_ = 0;
  std::map<uint64_t, int64_t> held_;
};

}  // namespace sardine
