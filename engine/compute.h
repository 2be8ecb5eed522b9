// Chooses the device for a model, and starts a backend on it that has passed its self-check.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/model/config.h"
#include "kernels/cuda/cuda_backend.h"

namespace sardine::engine {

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
