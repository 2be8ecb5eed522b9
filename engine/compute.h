// Chooses the device for a model, and starts a backend on it that has passed its self-check.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/model/config.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/path_names.h"

namespace sardine::engine {

// Has another process pass `request` to AnswerPathTrial (engine/path_trial.h), and gives its
// result. A process that dies or outlasts `patience` is an error, and is gone when this returns.
using TrialStarter =
    std::function<absl::Status(const std::string& request, std::chrono::seconds patience)>;

struct ComputeOptions {
  std::optional<Device> device;  // By default a GPU, if one has kernels for the model.
  std::optional<DType> dtype;  // Of plain weights. By default as stored, but bf16 for f32 on a GPU.
  kernels::Quantization quantization = kernels::Quantization::kNone;
  DType kv_dtype = DType::kScaled16;
  int threads = 1;
  int64_t host_bytes = 0;
  double gpu_memory_share = 1;
  std::function<decltype(kernels::gpu::OpenCuda)> open_gpu;
  // Told why the default is the CPU. NotFound means only that there is no GPU.
  std::function<void(const absl::Status& why)> on_fallback;

  int gpu = 0;  // Among those that are visible.
  // Of these, a path is used if the device has it and it passes its trial.
  kernels::gpu::FastPaths gpu_paths = kernels::gpu::kAllPaths;
  int gpu_trial_timeout = 30;  // Seconds.
  TrialStarter start_trial;    // Without it, no fast path is used.
  // Told of each path that has failed its trial. The message names it.
  std::function<void(const absl::Status& why)> on_path_refused;
};

struct Compute {
  Device device = Device::kCpu;
  std::shared_ptr<kernels::Backend> backend;
  int64_t device_bytes = 0;   // That all models on the device may take together.
  int64_t reserve_bytes = 0;  // Of those, what the backend takes besides what a model plans.
};

// `stored` is the type of most of the plain weights, and `codings` are those of the others. `plans`
// must outlive the backend.
absl::StatusOr<Compute> StartCompute(const ComputeOptions& options,
                                     const model::ModelConfig& config, DType stored,
                                     const std::vector<kernels::Coding>& codings,
                                     kernels::plan::PlanCache& plans);

}  // namespace sardine::engine
