#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace sardine {
namespace {

// Long enough to bridge the gap between two steps.
constexpr std::chrono::microseconds kSpinTime(500);
// Each visit costs a cache miss.
constexpr int kSharesVisited = 8;

// Lets a sibling hardware thread run, and now and then any thread that is waiting for this core.
void Relax(int64_t spins) {
  if (spins % 128 == 0) std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

int AllowedCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::thread::hardware_concurrency());
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { Work(thread); });
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int tasks, Body body) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  body_ = &body;
  tasks_ = tasks;
  finished_.store(0, std::memory_order_relaxed);
  // Sequentially consistent, as is the sleeper's side: one of the two sees the other.
  unclaimed_.store(tasks);
  if (sleepers_.load() > 0) {
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }
  RunTasks(0);
  for (int64_t spins = 1; finished_.load(std::memory_order_acquire) < tasks; ++spins) Relax(spins);
}

void ThreadPool::ParallelForInShares(int tasks, Body body) {
  const int count = threads();
  if (tasks <= count) return ParallelFor(tasks, body);
  for (int64_t i = 0; i < count; ++i) {
    shares_[i].next.store(static_cast<int>(i * tasks / count), std::memory_order_relaxed);
    shares_[i].end = static_cast<int>((i + 1) * tasks / count);
  }
  ParallelFor(count, [&](int own, int thread) {
    for (int i = 0; i < std::min(count, kSharesVisited); ++i) {
      Share& share = shares_[(own + i) % count];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) body(task, thread);
      }
    }
  });
}

void ThreadPool::RunTasks(int thread) {
  int done = 0;
  while (true) {
    const int64_t left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
    if (left <= 0) break;
    (*body_)(tasks_ - static_cast<int>(left), thread);
    ++done;
  }
  if (done > 0) finished_.fetch_add(done, std::memory_order_release);
}

bool ThreadPool::SpinForTasks() const {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int64_t spins = 1; unclaimed_.load(std::memory_order_relaxed) <= 0; ++spins) {
    Relax(spins);
    if (spins % 64 == 0 && std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

void ThreadPool::Work(int thread) {
  while (true) {
    while (SpinForTasks()) RunTasks(thread);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any wake-up starts a new spin, even if its loop is over already: more are on their way.
    if (!stopping_ && unclaimed_.load() <= 0) wake_.wait(lock);
    --sleepers_;
    if (stopping_) return;
  }
}

}  // namespace sardine
