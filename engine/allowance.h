#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

namespace sardine::engine {

// What is left of a device's memory after the plans of all its models.
struct SpareMemory {
  std::mutex mutex;  // Guards its allowances too.
  int64_t bytes = 0;
};

// The memory for things that come and go: what was planned for them, and then the spare.
// Thread-safe.
class Allowance {
 public:
  Allowance(int64_t planned, std::shared_ptr<SpareMemory> spare)
      : planned_(planned), spare_(std::move(spare)) {}

  // False if there is not so much.
  bool Take(int64_t bytes) {
    const std::scoped_lock lock(spare_->mutex);
    if (bytes > MostLocked() - used_) return false;
    AddLocked(bytes);
    return true;
  }
  void Give(int64_t bytes) {
    const std::scoped_lock lock(spare_->mutex);
    AddLocked(-bytes);
  }

  // That could be taken now, and if all were given back first.
  int64_t Left() const {
    const std::scoped_lock lock(spare_->mutex);
    return MostLocked() - used_;
  }
  int64_t Most() const {
    const std::scoped_lock lock(spare_->mutex);
    return MostLocked();
  }

 private:
  int64_t MostLocked() const {
    return std::max(planned_, used_) + std::max<int64_t>(0, spare_->bytes);
  }
  void AddLocked(int64_t bytes) {
    spare_->bytes -= std::max(planned_, used_ + bytes) - std::max(planned_, used_);
    used_ += bytes;
  }

  const int64_t planned_;
  const std::shared_ptr<SpareMemory> spare_;
  int64_t used_ = 0;
};

}  // namespace sardine::engine
