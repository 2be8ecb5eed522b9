#pragma once

#include <cmath>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <numeric>
#include <vector>

#include "engine/executor.h"
#include "kernels/reference/reference_sampler.h"

namespace sardine {

// A stand-in for a model, which prefers the tokens of a script and can be held inside a step.
// Real sampling runs on its logits. Where a token is scored, it prefers the id after the one
// before. A vector is {the last token, the sequence's length, its tokens of type 1 in this step}.
class ScriptedModel {
 public:
  // The scores or the vector that follow from this token are NaN.
  static constexpr int32_t kPoison = 255;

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

  engine::StepModel forward() {
    return [this](const kernels::Batch& batch,
                  std::span<const kernels::SamplingRequest> requests) -> engine::Executor::Result {
      std::unique_lock lock(mutex_);
      ++started_;
      changed_.wait(lock, [&] { return started_ <= allowed_; });
      if (!status_.ok()) return status_;
      kernels::ModelOutput output;
      for (size_t i = 0; i < requests.size(); ++i) {
        const int32_t token = Preferred(requests[i], batch.tokens[batch.output_rows[i]]);
        std::vector<float> logits(requests[i].vocabulary, token == kernels::kNoToken ? NAN : 0);
        if (token != kernels::kNoToken) logits[token] = 50;
        output.sampled.push_back(kernels::reference::ReferenceSample(logits, requests[i]));
      }
      for (const kernels::Range rows : batch.pooled)
        output.vectors.push_back(VectorOf(batch, rows));
      return output;
    };
  }

 private:
  int32_t Preferred(const kernels::SamplingRequest& request, int32_t before) const {
    if (request.given != kernels::kNoToken)
      return before == kPoison ? kernels::kNoToken : (before + 1) % request.vocabulary;
    const size_t index = request.position - request.prompt_length;
    return script_[std::min(index, script_.size() - 1)];
  }

  static std::vector<float> VectorOf(const kernels::Batch& batch, kernels::Range rows) {
    const int32_t last = batch.tokens[rows.end - 1];
    const auto types = batch.segments.begin();
    return {last == kPoison ? NAN : static_cast<float>(last),
            static_cast<float>(batch.positions[rows.end - 1] + 1),
            batch.segments.empty() ? 0 : std::reduce(types + rows.begin, types + rows.end, 0.0F)};
  }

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
