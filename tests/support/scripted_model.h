#pragma once

#include <cmath>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/executor.h"
#include "kernels/reference/reference_sampler.h"

namespace sardine {

// A stand-in for a model, which prefers the tokens of a script and can be held inside a step.
// Real sampling runs on its logits.
class ScriptedModel {
 public:
  // Token i of each output, and the last of them from then on. kNoToken stands for NaN logits.
  void SetScript(std::vector<int32_t> script) {
    Change([&] { script_ = std::move(script); });
  }
  void FailSteps(absl::Status status) {
    Change([&] { status_ = std::move(status); });
  }
  // Steps beyond the first `steps` wait until this is raised.
  void Allow(int64_t steps) {
    Change([&] { allowed_ = steps; });
  }
  void Resume() { Allow(INT64_MAX); }

  int64_t started() const {
    const std::scoped_lock lock(mutex_);
    return started_;
  }

  Executor::Forward forward() {
    return [this](const Batch&, std::span<const Draw> draws) -> Executor::Result {
      std::unique_lock lock(mutex_);
      ++started_;
      changed_.wait(lock, [&] { return started_ <= allowed_; });
      if (!status_.ok()) return status_;
      std::vector<Sampled> results;
      for (const Draw& draw : draws) {
        const size_t index = draw.position - draw.prompt_length;
        const int32_t token = script_[std::min(index, script_.size() - 1)];
        std::vector<float> logits(draw.vocabulary, token == kNoToken ? NAN : 0);
        if (token != kNoToken) logits[token] = 50;
        results.push_back(ReferenceSample(logits, draw));
      }
      return StepOutput{std::move(results)};
    };
  }

 private:
  void Change(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int32_t> script_ = {'a'};
  absl::Status status_;
  int64_t allowed_ = INT64_MAX;
  int64_t started_ = 0;
};

}  // namespace sardine
