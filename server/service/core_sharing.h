#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace sardine::service {

// Generation and Attend each have a thread for every core, and a step's threads wait for each other
// hundreds of times, so left to the system both would crawl. They take turns instead. Attend stands
// still during a step, and earns a pause between steps of a quarter of their time.
class CoreSharing {
 public:
  using Duration = std::chrono::steady_clock::duration;

  // Shorter pauses are saved up, since waking threads would take much of one.
  static constexpr Duration kShortestPause = std::chrono::milliseconds(2);
  static constexpr Duration kLongestPause = std::chrono::milliseconds(25);

  // Around each step, on one thread at a time. BeginStep may pause first.
  void BeginStep();
  void EndStep();

  // Around each Attend.
  void SetAttending(bool attending);

  // For Attend's threads. Returns once no step runs, or `give_up` is set.
  void AwaitTurn(const std::atomic<bool>& give_up);

 private:
  std::atomic<bool> stepping_ = false;
  std::mutex mutex_;  // Guards the rest, and changes to the above.
  std::condition_variable changed_;
  bool attending_ = false;
  Duration owed_ = {};
  std::chrono::steady_clock::time_point step_start_;
};

}  // namespace sardine::service
