#include "server/service/time_slicer.h"

#include <algorithm>

#include "base/counted_heap.h"

namespace sardine::service {

void TimeSlicer::Begin(size_t model) {
  std::unique_lock lock(mutex_);
  User& user = users_[model];
  user.used = std::max(user.used, level_);  // Idle time earns nothing.
  user.expected_until = Clock::time_point::max();
  while (steps_ > 0 || IsOvertakenLocked(user)) {
    if (steps_ > 0) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, patience_);
    }
  }
  steps_ = 1;
  holder_ = model;
  level_ = std::max(level_, user.used);
}

bool TimeSlicer::Extend(size_t model) {
  const std::scoped_lock lock(mutex_);
  if (steps_ == 0 || holder_ != model || IsOvertakenLocked(users_[model])) return false;
  ++steps_;
  level_ = std::max(level_, users_[model].used);
  return true;
}

bool TimeSlicer::IsOvertakenLocked(const User& user) const {
  const Clock::time_point now = Clock::now();
  return std::ranges::any_of(users_, [&](const User& other) {
    return other.used < user.used && other.expected_until > now;
  });
}

void TimeSlicer::RunBetweenSteps(const std::function<void()>& work) {
  const MustAllocate must_allocate;  // An exception would keep the turn for ever.
  std::unique_lock lock(mutex_);
  const size_t user = users_.size() - 1;
  const int64_t ticket = tickets_++;
  changed_.wait(lock, [&] { return served_ == ticket; });
  lock.unlock();
  Begin(user);
  const Clock::time_point start = Clock::now();
  work();
  End(user, Clock::now() - start);
  lock.lock();
  ++served_;
  changed_.notify_all();
}

double TimeSlicer::ShareGap(size_t model, scheduler::Activity activity) {
  const std::scoped_lock lock(mutex_);
  users_[model].activity = activity;
  double gap = INFINITY;
  int others_with_prompts = 0;
  for (const User& other : users_) {
    if (&other == &users_[model]) continue;
    gap = std::min(gap, other.activity.target_gap);
    others_with_prompts += other.activity.has_prompts ? 1 : 0;
  }
  if (others_with_prompts > 0) gap = std::min(gap, activity.target_gap);
  return gap / (1 + others_with_prompts);
}

void TimeSlicer::End(size_t model, Clock::duration took) {
  const std::scoped_lock lock(mutex_);
  users_[model].used += took;
  if (--steps_ > 0) return;
  users_[model].expected_until = Clock::now() + patience_;
  changed_.notify_all();
}

}  // namespace sardine::service
