#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "kernels/cuda/step.h"

namespace sardine::kernels::gpu {

// Work for the device, held back until its step's data has been uploaded.
class Launch {
 public:
  virtual ~Launch() = default;

  virtual cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const = 0;

  // Whether a graph that was captured from one may stand for the other.
  virtual bool SameAs(const Launch& other) const = 0;
};

using LaunchPtr = std::unique_ptr<Launch>;

}  // namespace sardine::kernels::gpu
