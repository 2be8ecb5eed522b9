#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

#include "base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels {

namespace {

// Other processes change a device's free memory, so this one's allocations are listed instead.
struct DeviceBlocks {
  std::mutex mutex;
  std::map<void*, int64_t> sizes;

  static DeviceBlocks& Get() {
    static auto* blocks = new DeviceBlocks();
    return *blocks;
  }
};

}  // namespace

// The linker sends the program's calls of cudaMalloc and cudaFree through these.
cudaError_t RealMalloc(void** data, size_t bytes) asm("__real_cudaMalloc");
cudaError_t RealFree(void* data) asm("__real_cudaFree");
cudaError_t ListedMalloc(void** data, size_t bytes) asm("__wrap_cudaMalloc");
cudaError_t ListedFree(void* data) asm("__wrap_cudaFree");

cudaError_t ListedMalloc(void** data, size_t bytes) {
  const std::scoped_lock lock(DeviceBlocks::Get().mutex);
  const cudaError_t error = RealMalloc(data, bytes);
  if (error == cudaSuccess) DeviceBlocks::Get().sizes[*data] = static_cast<int64_t>(bytes);
  return error;
}

cudaError_t ListedFree(void* data) {
  const std::scoped_lock lock(DeviceBlocks::Get().mutex);
  const cudaError_t error = RealFree(data);
  if (error == cudaSuccess) DeviceBlocks::Get().sizes.erase(data);
  return error;
}

int64_t BytesHeldForBackends() {
  const std::scoped_lock lock(DeviceBlocks::Get().mutex);
  int64_t total = 0;
  for (const auto& [data, bytes] : DeviceBlocks::Get().sizes) total += bytes;
  return total;
}

std::vector<BackendMaker> AllBackends() {
  std::vector<BackendMaker> makers;
  const auto plans = std::make_shared<plan::PlanCache>();
  for (const bool hopper : {gpu::PrefersHopper(), !gpu::PrefersHopper()}) {
    if (hopper && !gpu::ChooseGpu(90)) continue;
    const gpu::FastPaths paths = {hopper, hopper, hopper, hopper};
    for (const DType operands : {DType::kBf16, DType::kF16}) {
      const auto make = [=](int threads) {
        if (hopper) gpu::ChooseGpu(90);
        return gpu::OpenCuda({operands, threads, 0, paths}, *plans).value().backend;
      };
      makers.push_back({Cat(hopper ? "hopper_" : "cuda_", NameOf(operands)),
                        make,
                        {DType::kScaled16, DType::kF16, DType::kBf16, DType::kInt8}});
    }
  }
  return makers;
}

}  // namespace sardine::kernels
