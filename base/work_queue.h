#pragma once

#include <chrono>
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
  // Given `others_busy`, the work is in the background: while that holds, a thread rests for most
  // of the time. It must not block.
  explicit WorkQueue(int threads, std::function<bool()> others_busy = nullptr);
  ~WorkQueue() { Stop(); }

  void Post(std::function<void()> task);

  // Waits for the tasks that are running. No other will run, be it posted before or after.
  void Stop();

 private:
  void Work();
  void Rest(std::chrono::steady_clock::duration worked);

  const std::function<bool()> others_busy_;
  std::mutex mutex_;  // Guards the tasks and the flag.
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace sardine
