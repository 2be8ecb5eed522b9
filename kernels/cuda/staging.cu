#include "kernels/cuda/staging.h"

#include <algorithm>

#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/shared_tile.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kThreads = 256;

// A thread moves a chunk at a time, in one piece if the tensor's side is whole and aligned.
template <bool Back>
__global__ void StagingKernel(StagingArgs args, StepData /*step*/) {
  AwaitEarlierKernels();
  const int chunks = args.dim / kChunk;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + Thread(); i < args.slots * args.heads * chunks;
       i += int64_t{gridDim.x} * kThreads) {
    const auto d = static_cast<int>(i % chunks * kChunk);
    const int64_t head = i / chunks % args.heads;
    const int64_t slot = i / chunks / args.heads;
    const int64_t row = Load(args.rows + slot);
    if (row < 0) continue;
    const bool own = row < args.tensor_rows;
    const int64_t bytes = own ? args.strides.OffsetOf(row, head)
                              : args.additional_strides.OffsetOf(row - args.tensor_rows, head);
    const uint64_t elements = bytes / sizeof(uint16_t);
    uint16_t* tensor = (own ? args.tensor : args.additional) + elements + d;
    uint16_t* staged = args.staged + slot / kPageTokens * args.page_stride +
                       head * args.head_stride + slot % kPageTokens * args.slot_stride + d;
    const uint16_t* from = Back ? staged : tensor;
    uint16_t* to = Back ? tensor : staged;
    if (d + kChunk <= args.size && reinterpret_cast<uintptr_t>(tensor) % sizeof(uint4) == 0) {
      Store(As<uint4>(to), Load(reinterpret_cast<const uint4*>(from)));
      continue;
    }
    for (int e = 0; e < kChunk; ++e) {
      const bool within = d + e < args.size;
      if (within || !Back) Store(to + e, within ? Load(from + e) : uint16_t{0});
    }
  }
}

LaunchShape ShapeOf(const StagingArgs& args, int multiprocessors) {
  const int64_t blocks = CeilDiv(args.slots * args.heads * (args.dim / kChunk), kThreads);
  return {{static_cast<int>(std::clamp<int64_t>(blocks, 1, 8 * multiprocessors)), 1, 1}, kThreads};
}

}  // namespace

LaunchPtr Stage(const StagingArgs& args, int multiprocessors) {
  return MakeLaunch(StagingKernel<false>, ShapeOf(args, multiprocessors), args);
}

LaunchPtr Unstage(const StagingArgs& args, int multiprocessors) {
  return MakeLaunch(StagingKernel<true>, ShapeOf(args, multiprocessors), args);
}

}  // namespace sardine::kernels::gpu
