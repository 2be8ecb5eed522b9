#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace sardine {

struct WorkQueueOptions {
  int threads = 1;
  // With fewer than all, one tenant's long tasks leave a thread for the others.
  int threads_per_tenant = 1;
  // If it is given, the work is in the background: while it holds, a thread rests for most of the
  // time. It must not block.
  std::function<bool()> others_busy;
};

// Whose a task is.
struct TaskOwner {
  uint64_t tenant = 0;
  uint64_t request = 0;
};

// Runs tasks on a fixed number of threads, whose time it shares equally among tenants. A tenant's
// requests take turns. One request's tasks run in order, one at a time. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(WorkQueueOptions options = {});
  ~WorkQueue() { Stop(); }

  // A task that may need much memory must use CatchOutOfMemory, and fail its own request.
  void Post(std::function<void()> task, TaskOwner owner = {});

  // Waits for the tasks that are running. No other will run, be it posted before or after.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  struct Tenant {
    Clock::duration used = {};
    int running = 0;
    // By request. One that has a task running is here even if it has no other.
    std::map<uint64_t, std::deque<std::function<void()>>> tasks;
    std::deque<uint64_t> turns;  // The requests that have none running.
  };

  void Work();
  Tenant* NextLocked();
  void ChargeLocked(Tenant& tenant, uint64_t request, Clock::duration took);
  void Rest(Clock::duration worked);

  const WorkQueueOptions options_;
  std::mutex mutex_;  // Guards all but the threads.
  std::condition_variable wake_;
  std::condition_variable stopped_;
  // Those with tasks, and those that have used more than their share.
  std::map<uint64_t, Tenant> tenants_;
  Clock::duration share_ = {};  // What a tenant that always had tasks would have used.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace sardine
