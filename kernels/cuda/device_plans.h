#pragma once

#include <memory>
#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

// The device's copies of plans. A copy is kept for as long as its plan lives, so the plan cache
// decides for both, and a hit there uploads nothing here.
class DevicePlans {
 public:
  // A plan that is new travels in the upload of the step in hand. The caller must hold the plan
  // until that step has run.
  absl::StatusOr<DevicePlan> Get(const std::shared_ptr<const plan::Plan>& plan, Context& context,
                                 StepRunner& step);

  // For when a step has failed, and may not have made its copies.
  void Forget();

 private:
  struct Copy {
    std::weak_ptr<const plan::Plan> plan;
    Buffer memory{Place::kDevice};  // The tiles, then the runs.
  };

  std::vector<Copy> copies_;
};

}  // namespace sardine::kernels::gpu
