#include "base/work_queue.h"

#include <sys/resource.h>
#include <unistd.h>

#include <utility>

namespace sardine {

constexpr int kBackgroundNiceness = 10;
// Niceness is not enough, since the model's threads yield while they wait for each other.
constexpr int kRestPerWork = 7;
constexpr std::chrono::milliseconds kRestTick(5);

WorkQueue::WorkQueue(int threads, std::function<bool()> others_busy)
    : others_busy_(std::move(others_busy)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

void WorkQueue::Post(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
}

void WorkQueue::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkQueue::Rest(std::chrono::steady_clock::duration worked) {
  const auto until = std::chrono::steady_clock::now() + kRestPerWork * worked;
  while (std::chrono::steady_clock::now() < until && others_busy_()) {
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, kRestTick, [&] { return stopping_; })) return;
  }
}

void WorkQueue::Work() {
  if (others_busy_) {  // Linux keeps a niceness for each thread.
    const auto thread = static_cast<id_t>(gettid());
    setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + kBackgroundNiceness);
  }
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    const auto start = std::chrono::steady_clock::now();
    std::exchange(task, nullptr)();
    if (others_busy_) Rest(std::chrono::steady_clock::now() - start);
  }
}

}  // namespace sardine
