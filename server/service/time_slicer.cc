#include "server/service/time_slicer.h"

#include <algorithm>

namespace sardine::service {

void TimeSlicer::Begin(size_t model) {
  std::unique_lock lock(mutex_);
  User& user = users_[model];
  user.used = std::max(user.used, level_);  // Idle time earns nothing.
  user.expected_until = Clock::time_point::max();
  while (true) {
    const Clock::time_point now = Clock::now();
    const bool overtaken = std::ranges::any_of(users_, [&](const User& other) {
      return other.used < user.used && other.expected_until > now;
    });
    if (!taken_ && !overtaken) break;
    if (taken_) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, patience_);
    }
  }
  taken_ = true;
  level_ = std::max(level_, user.used);
}

void TimeSlicer::End(size_t model, Clock::duration took) {
  const std::scoped_lock lock(mutex_);
  users_[model].used += took;
  users_[model].expected_until = Clock::now() + patience_;
  taken_ = false;
  changed_.notify_all();
}

}  // namespace sardine::service
