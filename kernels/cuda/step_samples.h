#pragma once

#include <span>
#include <utility>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/sampler.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

// The draws of a step that has been recorded.
struct PendingDraws {
  struct Group {
    std::vector<DeviceSamplingRequest> requests;
    int64_t offset = 0;  // In the step's results.
    std::span<SampledToken> results;
  };

  // Fills in the groups' results from the step's.
  void Read(const std::byte* downloaded) const;

  std::vector<Group> groups;
};

// Records the draws of one step.
class StepSamples {
 public:
  explicit StepSamples(StepRunner& step) : step_(step) {}

  // As Backend::Sample.
  void Record(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results);

  PendingDraws End() { return std::exchange(pending_, {}); }

 private:
  StepRunner& step_;
  PendingDraws pending_;
};

}  // namespace sardine::kernels::gpu
