#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/attention_schedule.h"
#include "kernels/cuda/device_plans.h"
#include "kernels/plan/plan_cache.h"

namespace sardine::kernels::gpu {

// The kinds of attention of one step: their schedules, their plans and their launches.
class StepAttention {
 public:
  StepAttention(Context& context, StepRunner& step, plan::PlanCache& plans, int multiprocessors)
      : context_(context), step_(step), plans_(plans), multiprocessors_(multiprocessors) {}

  // Once, before the first step.
  absl::Status AllocateScratch();

  void Begin(const Batch& batch, std::span<const AttentionSpec> specs);

  // Of `layer` it takes the queries, the output, the cache, the sinks and the bias.
  absl::Status Record(int attention, int table, const AttentionArgs& layer);

  void End(bool failed);

 private:
  struct HeldPlan {
    std::shared_ptr<const plan::Plan> plan;
    DevicePlan copy;
  };

  // The sequences that have one mask. Open ones have their own, and so their own launches.
  struct Pass {
    AttentionArgs args;  // Without the layer's own. Its `step` is the first of one for each table.
    plan::PlanKey key;
    // For the portable kernel and for Hopper's, once a layer has needed it.
    std::array<HeldPlan, 2> plans;
    bool decodes = false;
    bool spreads = false;
  };

  Pass Prepare(const Batch& batch, const AttentionSpec& spec, bool open,
               std::span<const Varying<int32_t>> tables);
  absl::StatusOr<DevicePlan> PlanOf(Pass& pass, bool hopper);

  Context& context_;
  StepRunner& step_;
  plan::PlanCache& plans_;
  const int multiprocessors_;
  DevicePlans device_plans_;
  Lease scratch_{context_};  // For the two below.
  float* totals_ = nullptr;
  float* slots_ = nullptr;
  std::vector<std::vector<Pass>> passes_;  // By kind.
};

}  // namespace sardine::kernels::gpu
