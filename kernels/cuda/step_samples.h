#pragma once

#include <span>
#include <utility>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/placeholders.h"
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

// Records the draws of each step, and keeps their tokens on the device for the placeholders of the
// steps that follow.
class StepSamples {
 public:
  StepSamples(Context& context, StepRunner& step) : context_(context), step_(step) {}

  void Begin();

  // Stages ids that may be placeholders.
  Fixed<int32_t> StageTokens(const std::vector<int32_t>& tokens);

  // As Backend::Sample.
  void Record(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results);

  // Call the first when all else is recorded, and the second when the step has been sent or failed.
  absl::Status Close();
  PendingDraws End(bool failed);

 private:
  void NotePlaceholder(int32_t token, int64_t offset, bool varying);

  Context& context_;
  StepRunner& step_;

  // A copy of the results of the last step that made draws, and where each one's token is in it.
  Memory kept_;
  int64_t kept_room_ = 0;
  Memory outgrown_;  // The step that needed more room still reads it.
  std::vector<int32_t> tokens_at_;

  // The step in hand.
  PendingDraws pending_;
  std::vector<Placeholder> placeholders_;
};

}  // namespace sardine::kernels::gpu
