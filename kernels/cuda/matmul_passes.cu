// The small kernels that run before a product that has an order, and after one that is spread.
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/matmul_finish.cuh"

namespace sardine::kernels::gpu {
namespace matmul {
namespace {

constexpr int kSegmentsThreads = 128;

// The elements past a row's width become zeros.
__global__ void __launch_bounds__(1024) ReorderKernel(MatmulArgs args, StepData step) {
  AwaitEarlierKernels();
  const RowTile tile = OwnRow(args, step);
  if (tile.rows.empty()) return;
  const int row = tile.rows.begin;
  const int width = args.in.width;
  const int32_t* order = args.order + int64_t{tile.matrix} * width;
  const DeviceRows to = {step.scratch, width};
  for (int i = Thread(); i < PitchOf(width); i += Threads()) {
    const uint16_t x = i < width ? Load(args.in.Row<uint16_t>(row) + Load(order + i)) : 0;
    Store(to.Row<uint16_t>(row) + i, x);
  }
}

// The loop is unrolled, so that all of its loads are in flight together.
__global__ void __launch_bounds__(kSegmentsThreads, 1)
    AddSegmentsKernel(MatmulArgs args, StepData step) {
  AwaitEarlierKernels();
  const auto token = static_cast<int>(blockIdx.x);
  const int output = (static_cast<int>(blockIdx.y) * Threads() + Thread()) * EightSums::kSize;
  if (token >= CountOf(args.rows, step) || output >= args.weight_rows) return;
  const auto partials = [&](int segment) {
    const int last = args.split.segments - 1;
    return EightSums::From(PartialsAt(args, step, std::min(segment, last), token, output));
  };
  EightSums total = partials(0);
  SARDINE_UNROLL
  for (int segment = 1; segment < kMostSegments; ++segment) {
    const EightSums next = partials(segment);
    if (segment < args.split.segments) total.Add(next);
  }
  total.Finish(args, step, 0, token, output);
}

}  // namespace

LaunchPtr AddSegments(const MatmulArgs& args) {
  const int across = CeilDiv(args.weight_rows, kSegmentsThreads * EightSums::kSize);
  return MakeLaunch(AddSegmentsKernel, {{args.rows.most, across, 1}, kSegmentsThreads}, args);
}

}  // namespace matmul

LaunchPtr Reorder(const MatmulArgs& args) {
  return MakeLaunch(matmul::ReorderKernel, matmul::BlockForEachRow(args), args);
}

}  // namespace sardine::kernels::gpu
