// The Attention of sardine/attention.h, from parts that the server and the tests choose.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/cuda/gpu_attention.h"
#include "kernels/plan/limits.h"
#include "kernels/plan/plan_cache.h"
#include "sardine/attention.h"

namespace sardine::kernels::attention {

struct DispatcherOptions {
  std::optional<Device> device;
  int threads = 1;
  plan::AttentionLimits limits;
  std::shared_ptr<plan::PlanCache> plans = std::make_shared<plan::PlanCache>();
  std::function<decltype(gpu::OpenGpuAttention)> open_gpu;  // May be empty.
  int kernel_set = 0;                                       // An index into SupportedKernelSets().
  RunOnThreads run_on_threads;                              // May be empty.
};

// It fails only if the device is a GPU, and there is none that works.
absl::StatusOr<std::unique_ptr<Attention>> MakeDispatcher(const DispatcherOptions& options);

}  // namespace sardine::kernels::attention
