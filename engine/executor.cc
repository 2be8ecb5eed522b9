#include "engine/executor.h"

#include <algorithm>

namespace sardine::engine {

Executor::Executor(StepModel model, std::function<void(Outcome)> on_done, StepTurns turns)
    : model_(std::move(model)),
      on_done_(std::move(on_done)),
      turns_(std::move(turns)),
      finishing_([this] { FinishSteps(); }),
      starting_([this] { StartSteps(); }) {}

Executor::~Executor() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  may_start_.notify_one();
  starting_.join();
  {
    const std::scoped_lock lock(mutex_);
    all_started_ = true;
  }
  may_finish_.notify_one();
  finishing_.join();
}

void Executor::Submit(kernels::Batch batch, std::vector<kernels::SamplingRequest> requests) {
  auto step = std::make_unique<Step>(Step{std::move(batch), std::move(requests)});
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(step));
  }
  may_start_.notify_one();
}

void Executor::StartSteps() {
  while (std::unique_ptr<Step> step = AwaitNext()) {
    const bool runs_ahead = model_.runs_ahead(step->batch);
    if (!(runs_ahead && AwaitFewerThan(2) > 0 && turns_.extend())) {
      AwaitFewerThan(1);
      FillPlaceholders(*step);
      turns_.begin();
    }
    step->started = std::chrono::steady_clock::now();
    step->output = model_.start(step->batch, step->requests);
    if (!runs_ahead) {
      Finish(*step);
      continue;
    }
    {
      const std::scoped_lock lock(mutex_);
      running_.push_back(std::move(step));
    }
    may_finish_.notify_one();
  }
}

// Gives null when it is time to stop.
std::unique_ptr<Executor::Step> Executor::AwaitNext() {
  std::unique_lock lock(mutex_);
  may_start_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
  if (stopping_) return nullptr;
  std::unique_ptr<Step> step = std::move(waiting_.front());
  waiting_.pop_front();
  return step;
}

// Gives how many are running.
size_t Executor::AwaitFewerThan(size_t steps) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [&] { return running_.size() < steps; });
  return running_.size();
}

void Executor::FillPlaceholders(Step& step) const {
  const auto fill = [&](int32_t& token) {
    if (kernels::IsPlaceholder(token)) token = drawn_[kernels::OutputOf(token)];
  };
  std::ranges::for_each(step.batch.tokens, fill);
  for (kernels::SamplingRequest& request : step.requests) {
    if (!request.history.empty()) fill(request.history.back());
  }
}

// A step stays in `running_` until its outcome is out, so that no other's can overtake it.
void Executor::FinishSteps() {
  while (true) {
    std::unique_lock lock(mutex_);
    may_finish_.wait(lock, [&] { return all_started_ || !running_.empty(); });
    if (running_.empty()) return;
    const std::unique_ptr<Step> step = std::move(running_.front());
    lock.unlock();
    Finish(*step);
    lock.lock();
    running_.pop_front();
    lock.unlock();
    has_room_.notify_one();
  }
}

void Executor::Finish(Step& step) {
  Result result = step.output();
  const Time since = std::max(step.started, ended_);
  ended_ = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(ended_ - since).count();
  // A sequence whose draw failed is about to be cancelled. Until then any token will do.
  drawn_.assign(step.requests.size(), 0);
  for (size_t i = 0; result.ok() && i < drawn_.size(); ++i) {
    drawn_[i] = std::max(0, result->sampled[i].token);
  }
  turns_.end(step.batch, result.status(), seconds);
  on_done_({std::move(result), seconds});
}

}  // namespace sardine::engine
