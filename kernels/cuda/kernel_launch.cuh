#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>

#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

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

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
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
    return cudaLaunchKernelEx(&config, kernel_, args_, step);
  }

  bool SameAs(const Launch& other) const override {
    const auto* same = dynamic_cast<const KernelLaunch*>(&other);
    return same != nullptr && same->kernel_ == kernel_ && same->shape_ == shape_ &&
           same->args_ == args_;
  }

 private:
  Kernel kernel_;
  LaunchShape shape_;
  Args args_;
};

template <typename Args>
LaunchPtr MakeLaunch(void (*kernel)(Args, StepData), const LaunchShape& shape, const Args& args) {
  return std::make_unique<KernelLaunch<Args>>(kernel, shape, args);
}

}  // namespace sardine::kernels::gpu
