// Queues calls of the attention library, and runs them off the protocol's threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "base/shared_limit.h"
#include "base/work_queue.h"
#include "sardine/attention.h"
#include "server/service/core_sharing.h"

namespace sardine::service {

// Thread-safe, and only Drain waits.
class AttentionService {
 public:
  // Each kind runs one at a time, so that a question does not wait for a long computation.
  enum class Kind { kAttend, kExplain };
  using Work = std::function<void(Attention& attention, const Proceed& proceed)>;
  // Setting it ends the call's work. If that has not begun, it never will.
  using Cancelled = std::shared_ptr<std::atomic<bool>>;

  using Held = std::shared_ptr<void>;

  // They are shared as SharedLimit says.
  static constexpr int64_t kMaxCalls = 256;
  static constexpr int64_t kMaxBytes = int64_t{256} << 20;

  // `cores` must outlive the service.
  AttentionService(std::unique_ptr<Attention> attention, CoreSharing& cores)
      : attention_(std::move(attention)), cores_(cores) {}
  // Cancels the calls that are left.
  ~AttentionService();

  // `bytes` is the size of the request that `work` holds on to.
  absl::Status Post(Kind kind, int64_t bytes, const Cancelled& cancelled, Work work,
                    uint64_t tenant = 0);

  // Counts a reply against kMaxBytes of its own, for as long as the result lives.
  absl::StatusOr<Held> HoldReply(int64_t bytes, uint64_t tenant = 0);

  Attention& attention() const { return *attention_; }

  // From StopAccepting on, new calls fail as Unavailable. Those in hand go on.
  void StopAccepting() { accepting_ = false; }
  // Whether the calls in hand ended within `timeout`.
  bool Drain(std::chrono::steady_clock::duration timeout);

 private:
  // A reply may outlive the service.
  struct Replies {
    std::mutex mutex;
    SharedLimit bytes{kMaxBytes};
  };

  void Run(Kind kind, const Work& work, const std::atomic<bool>& cancelled);

  const std::unique_ptr<Attention> attention_;
  CoreSharing& cores_;
  std::atomic<bool> accepting_ = true;
  const std::shared_ptr<Replies> replies_ = std::make_shared<Replies>();

  std::mutex mutex_;  // Guards the members down to the queues.
  std::condition_variable idle_;
  std::list<Cancelled> calls_;
  SharedLimit places_{kMaxCalls};
  SharedLimit bytes_{kMaxBytes};

  WorkQueue attends_;
  WorkQueue explains_;
};

}  // namespace sardine::service
