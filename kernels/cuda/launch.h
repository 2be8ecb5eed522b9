#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "kernels/cuda/step.h"

namespace sardine::kernels::gpu {

// Work for the device, held back until its step's data has been uploaded.
class Launch {
 public:
  enum class Kind : uint8_t {
    kOther,
    kKernel,   // One of ours, which starts with AwaitEarlierKernels.
    kGather,   // The shards of a stage all capture it together, or none does.
    kReceive,  // These two are between stages. They are never captured, and neither is what comes
    kSend,     // before the first or after the second.
  };

  virtual ~Launch() = default;

  virtual Kind kind() const { return Kind::kOther; }

  virtual cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const = 0;

  // The same for a kernel that comes right after another, and may start before that one has ended.
  virtual cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const {
    return Enqueue(step, stream);
  }

  // Whether a graph that was captured from one may stand for the other. If so, they have one Key.
  virtual bool SameAs(const Launch& other) const = 0;
  virtual uint64_t Key() const { return 0; }
};

using LaunchPtr = std::unique_ptr<Launch>;

// Whether the code that this device runs for a kernel has the wait that a dependent launch needs.
// PTX for sm_80 has none, even on a device that could wait.
bool WasCompiledToWait(const void* kernel);

}  // namespace sardine::kernels::gpu
