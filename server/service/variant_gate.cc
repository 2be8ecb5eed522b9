#include "server/service/variant_gate.h"

#include <cstdint>
#include <vector>

#include "base/counted_heap.h"
#include "base/status.h"

namespace sardine::service {

struct VariantGate::Holders {
  // One holder, for as long as it lives.
  class Lease {
   public:
    Lease(std::shared_ptr<Holders> holders, Held variant)
        : holders_(std::move(holders)), variant_(std::move(variant)) {
      const std::scoped_lock lock(holders_->mutex);
      ++holders_->count;
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    ~Lease() {
      const MustAllocate must_allocate;
      variant_.reset();
      const std::scoped_lock lock(holders_->mutex);
      if (--holders_->count == 0) holders_->none.notify_all();
    }

   private:
    const std::shared_ptr<Holders> holders_;
    Held variant_;
  };

  std::mutex mutex;
  std::condition_variable none;
  int64_t count = 0;
};

std::shared_ptr<VariantGate::Holders> VariantGate::NewHolders() {
  return std::make_shared<Holders>();
}

absl::StatusOr<VariantGate::Held> VariantGate::HoldLocked(std::string_view adapter) const {
  Held variant;
  if (weights_ != nullptr) {
    ASSIGN_OR_RETURN(variant, weights_->Current(adapter));
  }
  const engine::Variant* const held = variant.get();
  return Held(std::make_shared<Holders::Lease>(holders_, std::move(variant)), held);
}

void VariantGate::Enter(engine::RequestId id, std::string adapter,
                        engine::Clock::time_point until) {
  std::unique_lock lock(mutex_);
  if (!paused_ && !shut_ && refusal_.ok()) {
    absl::StatusOr<Held> held = HoldLocked(adapter);
    lock.unlock();
    return on_pass_(id, std::move(held));
  }
  waiters_[id] = {std::move(adapter), until};
  if (until != engine::Clock::time_point::max()) {
    ends_.emplace(until, id);
    if (!timer_.joinable()) {
      timer_ = std::jthread([this](const std::stop_token& stop) { ExpireWaiters(stop); });
    }
    new_end_.notify_one();
  }
  Flush(std::move(lock));
}

void VariantGate::Leave(engine::RequestId id) {
  const std::scoped_lock lock(mutex_);
  LeaveLocked(id);
}

void VariantGate::LeaveLocked(engine::RequestId id) {
  const auto waiter = waiters_.find(id);
  if (waiter == waiters_.end()) return;
  ends_.erase({waiter->second.until, id});
  waiters_.erase(waiter);
}

VariantGate::Held VariantGate::Peek(std::string_view adapter) const {
  const std::scoped_lock lock(mutex_);
  return shut_ ? nullptr : HoldLocked(adapter).value_or(nullptr);
}

void VariantGate::Flush(std::unique_lock<std::mutex> lock) {
  if (refusal_.ok() && (paused_ ? !refuses_while_paused_ : shut_)) return;
  absl::Status refusal = refusal_;
  if (paused_) refusal.Update(absl::UnavailableError("the server is shutting down"));
  std::vector<std::pair<engine::RequestId, absl::StatusOr<Held>>> passing;
  passing.reserve(waiters_.size());
  for (const auto& [id, waiter] : waiters_) {
    passing.emplace_back(id, refusal.ok() ? HoldLocked(waiter.adapter) : refusal);
  }
  waiters_.clear();
  ends_.clear();
  lock.unlock();
  for (auto& [id, held] : passing) on_pass_(id, std::move(held));
}

void VariantGate::ExpireWaiters(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (new_end_.wait(lock, stop, [&] { return !ends_.empty(); }) && !stop.stop_requested()) {
    const auto first = *ends_.begin();
    if (new_end_.wait_until(lock, stop, first.first,
                            [&] { return ends_.empty() || *ends_.begin() != first; }) ||
        stop.stop_requested()) {
      continue;
    }
    LeaveLocked(first.second);
    lock.unlock();
    on_pass_(first.second,
             absl::DeadlineExceededError("the deadline passed before it could start"));
    lock.lock();
  }
}

void VariantGate::SetPaused(bool paused) {
  std::unique_lock lock(mutex_);
  paused_ = paused;
  Flush(std::move(lock));
}

bool VariantGate::paused() const {
  const std::scoped_lock lock(mutex_);
  return paused_;
}

void VariantGate::SetShut(bool shut) {
  std::unique_lock lock(mutex_);
  was_asleep_ = AsleepLocked();
  shut_ = shut;
  Flush(std::move(lock));
}

bool VariantGate::shut() const {
  const std::scoped_lock lock(mutex_);
  return shut_;
}

bool VariantGate::asleep() const {
  const std::scoped_lock lock(mutex_);
  return AsleepLocked();
}

bool VariantGate::AsleepLocked() const {
  return shut_ ? was_asleep_ : weights_ != nullptr && !weights_->Status().awake();
}

void VariantGate::RefuseWhilePaused() {
  std::unique_lock lock(mutex_);
  refuses_while_paused_ = true;
  Flush(std::move(lock));
}

void VariantGate::RefuseAll(const absl::Status& why) {
  std::unique_lock lock(mutex_);
  refusal_ = why;
  Flush(std::move(lock));
}

void VariantGate::AwaitNoneHeld() const {
  std::unique_lock lock(holders_->mutex);
  holders_->none.wait(lock, [&] { return holders_->count == 0; });
}

}  // namespace sardine::service
