#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <typeinfo>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/ptx.cuh"

namespace sardine::kernels::gpu {

// Every thread of every kernel calls this before it reads or writes global memory, the step's data
// included, and before it returns. A dependent launch may start while the kernel before it runs:
// this waits until that one has ended and its writes are visible, and then lets the next one start.
// It does not hold back loads through __restrict__ pointers or __ldg, so no kernel has those.
__device__ __forceinline__ void AwaitEarlierKernels() {
  WaitForEarlierKernels();
  LetNextKernelStart();
}

// Give its members in order: nvcc 12.0 mistranslates them by name.
struct LaunchShape {
  std::array<int, 3> blocks = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  // That any launch of the kernel takes. What a kernel is allowed holds for the whole process, so
  // two threads must not set it differently.
  int most_shared_bytes = shared_bytes;
  // For blocks that stay and share out the work. blocks[0] then counts multiprocessors, and each
  // gets as many blocks as it can hold at once, up to this.
  int most_resident = 1;

  bool operator==(const LaunchShape&) const = default;
};

template <typename Args>
class KernelLaunch final : public Launch {
 public:
  using Kernel = void (*)(Args, StepData);

  KernelLaunch(Kernel kernel, const LaunchShape& shape, const Args& args)
      : kernel_(kernel), shape_(shape), args_(args) {}

  Kind kind() const override { return Kind::kKernel; }

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return Start(step, stream, /*dependent=*/false);
  }

  cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const override {
    return Start(step, stream, WasCompiledToWait(reinterpret_cast<const void*>(kernel_)));
  }

  bool SameAs(const Launch& other) const override {
    if (typeid(other) != typeid(KernelLaunch)) return false;
    const auto& same = static_cast<const KernelLaunch&>(other);
    return same.kernel_ == kernel_ && same.shape_ == shape_ && same.args_ == args_;
  }

  uint64_t Key() const override {
    const auto blocks = uint64_t{1} * shape_.blocks[0] * shape_.blocks[1] * shape_.blocks[2];
    return reinterpret_cast<uintptr_t>(kernel_) + (blocks << 32);
  }

 private:
  cudaError_t Start(const StepData& step, cudaStream_t stream, bool dependent) const {
    constexpr int kSharedBytesWithoutAsking = 48 << 10;
    if (shape_.shared_bytes > kSharedBytesWithoutAsking) {
      const cudaError_t error = cudaFuncSetAttribute(
          kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize, shape_.most_shared_bytes);
      if (error != cudaSuccess) return error;
    }
    int resident = 1;
    if (shape_.most_resident > 1) {
      const cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
          &resident, kernel_, shape_.threads, shape_.shared_bytes);
      if (error != cudaSuccess) return error;
      resident = std::clamp(resident, 1, shape_.most_resident);
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(resident * shape_.blocks[0], shape_.blocks[1], shape_.blocks[2]);
    config.blockDim = dim3(shape_.threads);
    config.dynamicSmemBytes = shape_.shared_bytes;
    config.stream = stream;
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &early;
    config.numAttrs = dependent ? 1 : 0;
    return cudaLaunchKernelEx(&config, kernel_, args_, step);
  }

  Kernel kernel_;
  LaunchShape shape_;
  Args args_;
};

template <typename Args>
LaunchPtr MakeLaunch(void (*kernel)(Args, StepData), const LaunchShape& shape, const Args& args) {
  return std::make_unique<KernelLaunch<Args>>(kernel, shape, args);
}

}  // namespace sardine::kernels::gpu
