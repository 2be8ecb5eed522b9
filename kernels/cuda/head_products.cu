// The heads are to the product what experts are: each has its rows together, in listed tiles.
#include <algorithm>
#include <bit>

#include "kernels/cuda/head_products.h"
#include "kernels/cuda/row_blocks.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kCopyThreads = 128;

struct RegroupArgs {
  DeviceRows in;
  DeviceRows out;
  DeviceRows inputs;  // These two are by head.
  DeviceRows outputs;
  RowCount rows;
  int32_t passed = 0;
  RowTiles tiles;

  bool operator==(const RegroupArgs&) const = default;
};

__device__ __forceinline__ void Copy(const uint16_t* from, int count, uint16_t* to) {
  for (int i = Thread(); i < count; i += kCopyThreads) Store(to + i, Load(from + i));
}

// Both have a block for each row and head.
__global__ void __launch_bounds__(kCopyThreads) SplitHeadsKernel(RegroupArgs args, StepData step) {
  AwaitEarlierKernels();
  const int rows = CountOf(args.rows, step);
  const auto head = static_cast<int>(blockIdx.y);
  if (Thread() == 0 && Row() % args.tiles.rows == 0) {
    const Range own = {head * rows + Row(), head * rows + min(rows, Row() + args.tiles.rows)};
    const int index = head * CeilDiv(args.rows.most, args.tiles.rows) + Row() / args.tiles.rows;
    Store(args.tiles.data + index, {head, Row() < rows ? own : Range()});
  }
  if (Row() >= rows) return;
  const uint16_t* from = args.in.Row<uint16_t>(Row()) + head * (args.passed + args.inputs.width);
  Copy(from, args.passed,
       args.out.Row<uint16_t>(Row()) + head * (args.passed + args.outputs.width));
  Copy(from + args.passed, args.inputs.width, args.inputs.Row<uint16_t>(head * rows + Row()));
}

__global__ void __launch_bounds__(kCopyThreads) JoinHeadsKernel(RegroupArgs args, StepData step) {
  AwaitEarlierKernels();
  const int rows = CountOf(args.rows, step);
  const auto head = static_cast<int>(blockIdx.y);
  if (Row() >= rows) return;
  const int width = args.outputs.width;
  Copy(args.outputs.Row<uint16_t>(head * rows + Row()), width,
       args.out.Row<uint16_t>(Row()) + head * (args.passed + width) + args.passed);
}

}  // namespace

std::vector<LaunchPtr> LinearByHead(const HeadProductArgs& args, int multiprocessors) {
  const auto whole = static_cast<int>(std::bit_ceil(static_cast<unsigned>(args.rows.most)));
  const int tile_rows = std::clamp(whole, kFewestTileRows, kMostTileRows);
  const RowTiles tiles = {args.tiles, args.heads * CeilDiv(args.rows.most, tile_rows), tile_rows};
  const MatmulArgs& first = args.products.front();
  const RegroupArgs regroup = {args.in,   args.out,    first.in, first.out,
                               args.rows, args.passed, tiles};
  const LaunchShape shape = {{args.rows.most, args.heads, 1}, kCopyThreads};

  std::vector<LaunchPtr> launches;
  launches.push_back(MakeLaunch(SplitHeadsKernel, shape, regroup));
  for (MatmulArgs product : args.products) {
    product.tiles = tiles;
    if (product.order != nullptr) launches.push_back(Reorder(product));
    launches.push_back(Matmul(product, multiprocessors));
  }
  launches.push_back(MakeLaunch(JoinHeadsKernel, shape, regroup));
  return launches;
}

}  // namespace sardine::kernels::gpu
