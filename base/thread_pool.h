#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace sardine {

// The cores in the affinity mask.
int AllowedCores();

// Persistent threads for the kernels. A step runs hundreds of loops of some microseconds each, so
// the workers spin between loops, and sleep only once no loop has come for a while.
//
// A loop waits for its tasks and not for its threads: a worker that the system has put aside
// between two tasks holds up nobody.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int task, int thread)>;

  // `threads` counts the caller of ParallelFor, which is thread 0.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs the tasks, started in order, and returns when all are done. One caller at a time.
  void ParallelFor(int tasks, Body body);

  // The same, but a thread goes through a share of neighbouring tasks in order, and then helps with
  // a few other shares. So it tends to keep its data from task to task, and from loop to loop.
  void ParallelForInShares(int tasks, Body body);

  int SleepingWorkers() const { return sleepers_.load(); }

 private:
  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void Work(int thread);
  void RunTasks(int thread);
  bool SpinForTasks() const;

  // A thread that takes `unclaimed_` down from a positive value owns a task, and until it finishes
  // that task the loop's fields cannot change.
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  const Body* body_ = nullptr;
  int tasks_ = 0;
  alignas(64) std::atomic<int> finished_ = 0;

  alignas(64) std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;  // Guarded by `mutex_`.
  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
};

}  // namespace sardine
