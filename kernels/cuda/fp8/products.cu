// The rounding of inputs to FP8, and the tiles that multiply them by mma. The operands' type is
// gone by then, so one kernel serves both.
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine::kernels::gpu::matmul {
namespace {

constexpr DType kCodes = DType::kF8E4M3;

// The largest has no registers for a second set of sums.
constexpr Tile kFp8[] = {
    TileOf<kCodes, Tiling<Form::kFp8, 128, 128, 128, 4, 2, 3, false>>(65, /*must_fill=*/true),
    TileOf<kCodes, Tiling<Form::kFp8, 128, 64, 128, 4, 2, 4>>(65, /*must_fill=*/true),
    TileOf<kCodes, Tiling<Form::kFp8, 64, 64, 128, 2, 2, 5>>(33, /*must_fill=*/true),
    TileOf<kCodes, Tiling<Form::kFp8, 32, 32, 128, 2, 2, 10>>(9),
    TileOf<kCodes, Tiling<Form::kFp8, 32, 8, 128, 2, 1, 12>>(0)};

// As AsFp8Inputs, with a warp for a group. An input that is not finite becomes NaN.
__global__ void __launch_bounds__(1024) RoundInputsKernel(MatmulArgs args, StepData step) {
  AwaitEarlierKernels();
  const RowTile tile = OwnRow(args, step);
  if (tile.rows.empty()) return;
  const int row = tile.rows.begin;
  const Fp8Rows rows = {args.in.width};
  auto* codes = As<uint32_t>(step.scratch + int64_t{row} * rows.Pitch());
  const auto pair = [&](int k) { return k < rows.width ? LoadPair(args.in, row, k) : float2(); };
  for (int group = Warp(); group < rows.Groups(); group += Threads() / kWarpSize) {
    const int k = group * kFp8Group + Lane() / 4 * 16 + Lane() % 4 * 2;
    const float2 a = pair(k);
    const float2 b = pair(k + 8);
    const float own = fmaxf(fmaxf(fabsf(a.x), fabsf(a.y)), fmaxf(fabsf(b.x), fabsf(b.y)));
    const float peak = ReduceLanes(fmaxf(own, kLeastFp8Peak), Larger());
    const float gain = kLargestE4M3 / peak;
    Store(codes + group * kWarpSize + Lane(),
          PackE4m3(a.x * gain, a.y * gain) | uint32_t{PackE4m3(b.x * gain, b.y * gain)} << 16);
    if (Lane() == 0) Store(rows.Scales(step.scratch, row) + group, peak / kLargestE4M3);
  }
}

}  // namespace

LaunchPtr RoundInputs(const MatmulArgs& args) {
  return MakeLaunch(RoundInputsKernel, BlockForEachRow(args), args);
}

std::span<const Tile> Fp8Tiles() { return kFp8; }

}  // namespace sardine::kernels::gpu::matmul
