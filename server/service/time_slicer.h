#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/scheduler/scheduler.h"

namespace sardine::service {

// The models on one device take turns, a step each, since each step uses all of it. The one that
// has had the least time goes next, so short steps and long ones get equal shares. Work outside
// steps, such as encoding pictures and loading weights, counts as one more model. Thread-safe.
class TimeSlicer {
 public:
  using Clock = std::chrono::steady_clock;

  // A busy model is away for a moment between two steps. One that is behind is awaited this long,
  // or it would get just one short step for each long step of another's.
  static constexpr Clock::duration kPatience = std::chrono::milliseconds(2);

  explicit TimeSlicer(size_t models, Clock::duration patience = kPatience)
      : patience_(patience), users_(models + 1) {}

  // Around each step. Begin waits for the turn.
  void Begin(size_t model);
  // In place of Begin, for a step that overlaps the model's last. It never waits, and is false if
  // that step has ended or another should go first.
  bool Extend(size_t model);
  void End(size_t model, Clock::duration took);

  // As a DeviceTurn. The threads that call it take their turns in the order in which they came.
  void RunBetweenSteps(const std::function<void()>& work);

  // As EngineOptions' share_gap. A stream waits for a step of each model that has prompts, so they
  // divide the least target among them.
  double ShareGap(size_t model, scheduler::Activity activity);

 private:
  struct User {
    scheduler::Activity activity;
    Clock::duration used = {};
    Clock::time_point expected_until;  // Far off while it waits.
  };

  bool IsOvertakenLocked(const User& user) const;

  const Clock::duration patience_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::vector<User> users_;
  int64_t tickets_ = 0;  // That RunBetweenSteps has given out, and has served.
  int64_t served_ = 0;
  int steps_ = 0;  // That have begun and not ended. All are the holder's.
  size_t holder_ = 0;
  Clock::duration level_ = {};  // The most that a model had used when it began a turn.
};

}  // namespace sardine::service
