#include "server/service/core_sharing.h"

#include <algorithm>
#include <utility>

namespace sardine::service {

void CoreSharing::BeginStep() {
  std::unique_lock lock(mutex_);
  if (owed_ >= kShortestPause) {
    changed_.wait_for(lock, std::min(std::exchange(owed_, {}), kLongestPause),
                      [&] { return !attending_; });
  }
  stepping_ = true;
  step_start_ = std::chrono::steady_clock::now();
}

void CoreSharing::EndStep() {
  const std::scoped_lock lock(mutex_);
  stepping_ = false;
  owed_ = attending_ ? owed_ + (std::chrono::steady_clock::now() - step_start_) / 4 : Duration();
  changed_.notify_all();
}

void CoreSharing::SetAttending(bool attending) {
  const std::scoped_lock lock(mutex_);
  attending_ = attending;
  changed_.notify_all();
}

void CoreSharing::AwaitTurn(const std::atomic<bool>& give_up) {
  if (!stepping_) return;
  std::unique_lock lock(mutex_);
  while (stepping_ && !give_up) changed_.wait_for(lock, kLongestPause);
}

}  // namespace sardine::service
