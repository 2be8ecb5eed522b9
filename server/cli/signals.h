#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace sardine::cli {

// Holds back the signals that a SignalWatcher takes. Call it before any thread is started.
void BlockSignals();

// Takes signals on a thread of its own. SIGTERM or SIGINT ends the process at once, but for the
// first one after Serving.
class SignalWatcher {
 public:
  explicit SignalWatcher(std::function<void()> on_hangup);
  ~SignalWatcher();

  void Serving() { phase_ = Phase::kServing; }
  // Returns at that first signal.
  void AwaitStop() const { phase_.wait(Phase::kServing); }

 private:
  enum class Phase { kLoading, kServing, kStopping };

  std::atomic<Phase> phase_ = Phase::kLoading;
  std::atomic<bool> leaving_ = false;
  std::thread thread_;
};

}  // namespace sardine::cli
