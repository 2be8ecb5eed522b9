#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "engine/live_weights.h"
#include "engine/request.h"

namespace sardine::service {

// Gives each call the variant that is to answer it, and knows when all have been given back. While
// it is paused or shut, calls wait here, and get the variant that is current once it opens.
// Thread-safe.
class VariantGate {
 public:
  // Null if the weights never change. It counts as held all the same.
  using Held = std::shared_ptr<const engine::Variant>;
  // Gets a call's variant, or DeadlineExceeded if its time ran out, or LiveWeights::Current's
  // error. It runs on any thread, the caller's included, and under no lock of the gate's.
  using OnPass = std::function<void(engine::RequestId, absl::StatusOr<Held>)>;

  // `weights` may be null, and must outlive it otherwise.
  VariantGate(engine::LiveWeights* weights, OnPass on_pass)
      : weights_(weights), on_pass_(std::move(on_pass)) {}

  // Calls pass in the order of their ids.
  void Enter(engine::RequestId id, std::string adapter, engine::Clock::time_point until);
  // Forgets a call, if it is waiting.
  void Leave(engine::RequestId id);
  // For work that needs no step, and so never waits. Null while it is shut, and during sleep.
  Held Peek(std::string_view adapter) const;

  void SetPaused(bool paused);
  bool paused() const;
  // While it is shut, nobody asks the weights for a variant.
  void SetShut(bool shut);
  bool shut() const;
  // While it is shut, as it was before. So a load in place does not count as sleep.
  bool asleep() const;
  // It must be shut.
  void AwaitNoneHeld() const;
  // No pause will end any more, so from now on the calls that one holds up are refused.
  void RefuseWhilePaused();
  // Nothing can be answered any more, so all calls get this error, those that wait too.
  void RefuseAll(const absl::Status& why);

 private:
  struct Holders;
  struct Waiter {
    std::string adapter;
    engine::Clock::time_point until;
  };

  static std::shared_ptr<Holders> NewHolders();
  absl::StatusOr<Held> HoldLocked(std::string_view adapter) const;
  bool AsleepLocked() const;
  void LeaveLocked(engine::RequestId id);
  // Lets those through that may go now, and releases the lock.
  void Flush(std::unique_lock<std::mutex> lock);
  void ExpireWaiters(const std::stop_token& stop);

  engine::LiveWeights* const weights_;
  const OnPass on_pass_;
  const std::shared_ptr<Holders> holders_ = NewHolders();  // A variant may outlive the gate.

  mutable std::mutex mutex_;  // Guards the rest.
  bool paused_ = false;
  bool shut_ = false;
  bool was_asleep_ = false;
  bool refuses_while_paused_ = false;
  absl::Status refusal_;
  std::map<engine::RequestId, Waiter> waiters_;
  std::set<std::pair<engine::Clock::time_point, engine::RequestId>> ends_;  // Theirs, if they have.
  std::condition_variable_any new_end_;
  std::jthread timer_;  // From the first call that waits with an end.
};

}  // namespace sardine::service
