#include "engine/executor.h"

#include <algorithm>
#include <chrono>

#include "engine/scheduler/scheduler.h"

namespace sardine::engine {

Executor::Executor(Forward forward, std::function<void(Outcome)> on_done,
                   std::function<void()> await_turn)
    : forward_(std::move(forward)),
      on_done_(std::move(on_done)),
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
      if (kernels::IsPlaceholder(token)) token = drawn[kernels::OutputOf(token)];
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
    on_done_({std::move(result), took.count()});
  }
}

}  // namespace sardine::engine
