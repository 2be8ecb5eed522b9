// Which tile a product takes.
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine::kernels::gpu {
namespace {

using matmul::Tiling;

// With no split over k, 4,096 outputs must be cut fine to reach every multiprocessor, and a block
// must then keep 32 KB of weights in flight to cover the memory's latency. None takes more than
// the 99 KB of sm_86. Stages of quantized weights are smaller, so there are more of them.
template <bool Quantized>
struct Tilings {
  using Few = Tiling<Quantized, 16, 8, 256, 1, 1, Quantized ? 8 : 5>;
  using Sixteen = Tiling<Quantized, 32, 16, 128, 2, 1, Quantized ? 8 : 6>;
  using Small = Tiling<Quantized, 32, 32, 128, 2, 2, Quantized ? 6 : 5>;
  using Medium = Tiling<Quantized, 64, 64, 64, 2, 2, 6>;
  // A quantized product holds a group's sums beside the totals, which would spill in four warps.
  using Large = Tiling<Quantized, 128, 128, 64, Quantized ? 4 : 2, 2, 3>;
};

template <typename T>
int64_t BlocksOf(const MatmulArgs& args) {
  return int64_t{CeilDiv(args.rows.most, T::kTokens)} * CeilDiv(args.weight_rows, T::kOutputs);
}

template <typename T>
LaunchPtr With(const MatmulArgs& args) {
  return args.in.dtype == DType::kBf16 ? matmul::LaunchOf<DType::kBf16, T>(args)
                                       : matmul::LaunchOf<DType::kF16, T>(args);
}

// The largest tile that is more than half full and still gives most multiprocessors a block.
template <typename Choices>
LaunchPtr WithOneOf(const MatmulArgs& args, int multiprocessors) {
  using Few = typename Choices::Few;
  using Sixteen = typename Choices::Sixteen;
  using Small = typename Choices::Small;
  using Medium = typename Choices::Medium;
  using Large = typename Choices::Large;
  static_assert(Few::kTokens == kFewestTileRows && Large::kTokens == kMostTileRows);
  const bool listed = args.tiles.data != nullptr;  // Then the list has fixed the size.
  const int rows = listed ? args.tiles.rows : args.rows.most;
  const int enough = listed ? 0 : CeilDiv(3 * multiprocessors, 4);
  if (rows > Large::kTokens / 2 && BlocksOf<Large>(args) >= enough) return With<Large>(args);
  if (rows > Medium::kTokens / 2 && BlocksOf<Medium>(args) >= enough) return With<Medium>(args);
  if (rows > Sixteen::kTokens) return With<Small>(args);
  return rows > Few::kTokens ? With<Sixteen>(args) : With<Few>(args);
}

// A block for each row of each tile. The elements past a row's width become zeros.
__global__ void __launch_bounds__(1024) ReorderKernel(MatmulArgs args, StepData step) {
  const auto index = static_cast<int>(blockIdx.x);
  const RowTile tile = args.tiles.data == nullptr ? RowTile{0, {index, CountOf(args.rows, step)}}
                                                  : matmul::ListedTile(args, index);
  const int row = tile.rows.begin + static_cast<int>(blockIdx.y);
  if (row >= tile.rows.end) return;
  const int width = args.in.width;
  const int32_t* order = args.order + int64_t{tile.matrix} * width;
  const DeviceRows to = {step.scratch, width};
  for (int i = Thread(); i < PitchOf(width); i += Threads()) {
    const uint16_t x = i < width ? Load(args.in.Row<uint16_t>(row) + Load(order + i)) : 0;
    Store(to.Row<uint16_t>(row) + i, x);
  }
}

}  // namespace

LaunchPtr Reorder(const MatmulArgs& args) {
  const bool listed = args.tiles.data != nullptr;
  const int threads = std::min(1024, RoundUp(CeilDiv(args.in.width, 4), kWarpSize));
  return MakeLaunch(
      ReorderKernel,
      {{listed ? args.tiles.size : args.rows.most, listed ? args.tiles.rows : 1, 1}, threads},
      args);
}

LaunchPtr Matmul(MatmulArgs args, int multiprocessors) {
  args.unpaired =
      args.weight_rows != args.out.width && (args.first_output | args.weight_rows) % 2 != 0;
  // The largest tile has no register to spare for it.
  args.out.data += int64_t{args.first_output} * SizeOf(args.out.dtype);
  return args.quantized() ? WithOneOf<Tilings<true>>(args, multiprocessors)
                          : WithOneOf<Tilings<false>>(args, multiprocessors);
}

}  // namespace sardine::kernels::gpu
