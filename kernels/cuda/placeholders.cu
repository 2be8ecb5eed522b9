#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/placeholders.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int kFillThreads = 128;

__global__ void __launch_bounds__(kFillThreads) FillKernel(FillArgs args, StepData step) {
  AwaitEarlierKernels();
  const int index = static_cast<int>(blockIdx.x) * kFillThreads + Thread();
  if (index >= args.placeholders.size) return;
  const Placeholder own = Load(args.placeholders.In(step) + index);
  const int32_t token =
      own.from < 0 ? 0 : Load(reinterpret_cast<const int32_t*>(args.drawn + own.from));
  auto* data = const_cast<std::byte*>(own.varying ? step.varying : step.fixed);
  Store(As<int32_t>(data + own.to), token < 0 ? 0 : token);
}

}  // namespace

LaunchPtr FillPlaceholders(const FillArgs& args) {
  const int blocks = CeilDiv(args.placeholders.size, kFillThreads);
  return MakeLaunch(FillKernel, {{blocks, 1, 1}, kFillThreads}, args);
}

}  // namespace sardine::kernels::gpu
