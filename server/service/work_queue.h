#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace sardine {

// Starts tasks in order on a fixed number of threads. Thread-safe.
class WorkQueue {
 public:
  // Work in the background gets a small share of a core that other threads want.
  enum class Priority { kNormal, kBackground };

  explicit WorkQueue(int threads, Priority priority = Priority::kNormal);
  ~WorkQueue() { Stop(); }

  void Post(std::function<void()> task);

  // Waits for the tasks that are running. No other will run, be it posted before or after.
  void Stop();

 private:
  void Work(Priority priority);

  std::mutex mutex_;  // Guards the tasks and the flag.
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace sardine
