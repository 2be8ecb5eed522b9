#include "engine/executor.h"

#include <algorithm>
#include <chrono>

#include "engine/scheduler/scheduler.h"

namespace sardine::engine {

Executor::Executor(Forward forward, std::function<void()> await_turn)
    : forward_(std::move(forward)),
      await_turn_(std::move(await_turn)),
      thread_([this] { Run(); }) {}

Executor::~Executor() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  work_ready_.notify_one();
  thread_.join();
}

void Executor::Submit(kernels::Batch batch, std::vector<kernels::SamplingRequest> requests) {
  {
    const std::scoped_lock lock(mutex_);
    work_.push_back({std::move(batch), std::move(requests)});
  }
  work_ready_.notify_one();
}

Executor::Outcome Executor::Wait() {
  std::unique_lock lock(mutex_);
  result_ready_.wait(lock, [&] { return !results_.empty(); });
  Outcome outcome = std::move(results_.front());
  results_.pop_front();
  return outcome;
}

void Executor::Run() {
  std::vector<int32_t> drawn;  // By the last step.
  while (true) {
    std::unique_lock lock(mutex_);
    work_ready_.wait(lock, [&] { return stopping_ || !work_.empty(); });
    if (stopping_) return;
    Work work = std::move(work_.front());
    work_.pop_front();
    lock.unlock();

    const auto fill = [&](int32_t& token) {
      if (scheduler::IsPlaceholder(token)) token = drawn[scheduler::OutputOf(token)];
    };
    std::for_each(work.batch.tokens.begin(), work.batch.tokens.end(), fill);
    for (kernels::SamplingRequest& request : work.requests) {
      if (!request.history.empty()) fill(request.history.back());
    }
    if (await_turn_) await_turn_();
    const auto start = std::chrono::steady_clock::now();
    Result result = forward_(work.batch, work.requests);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    // A sequence whose draw failed is about to be cancelled. Until then any token will do.
    drawn.assign(work.requests.size(), 0);
    for (size_t i = 0; result.ok() && i < drawn.size(); ++i) {
      drawn[i] = std::max(0, result->sampled[i].token);
    }

    lock.lock();
    results_.push_back({std::move(result), took.count()});
    lock.unlock();
    result_ready_.notify_one();
  }
}

}  // namespace sardine::engine
