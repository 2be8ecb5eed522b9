// Which part of a product a block has.
#pragma once

#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/matmul_tiles.h"

namespace sardine::kernels::gpu::matmul {

// Adding it changes no bit of any number, not even of a zero.
inline constexpr float kNoSum = -0.0F;

struct Work {
  RowTile tile;  // It may be empty, or reach past the block's tokens.
  int output = 0;
  int segment = 0;  // If they are spread.

  // Its inputs, in units of `depth`.
  __device__ __forceinline__ Range Depths(const MatmulArgs& args, int depth) const {
    const int all = CeilDiv(args.in.width, depth);
    const int each = args.spread() ? args.split.inputs / depth : all;
    return {segment * each, std::min(all, (segment + 1) * each)};
  }
};

// Its matrix counts from the first that the weights have. It is empty if they lack that.
__device__ __forceinline__ RowTile ListedTile(const MatmulArgs& args, int index) {
  RowTile tile = Load(args.tiles.data + index);
  tile.matrix -= args.first_matrix;
  return tile.matrix >= 0 && tile.matrix < args.matrices ? tile : RowTile();
}

// At a place in GridOf, which has `together` along x.
template <int Outputs, int Tokens>
__device__ __forceinline__ Work WorkAt(const MatmulArgs& args, const StepData& step, uint3 place,
                                       unsigned together) {
  const unsigned segments = args.spread() ? args.split.segments : 1;
  const auto index = static_cast<int>(place.z / segments * together + place.x);
  Work work = {{}, static_cast<int>(place.y) * Outputs, static_cast<int>(place.z % segments)};
  if (args.tiles.data == nullptr) {
    work.tile.rows = {index * Tokens, CountOf(args.rows, step)};
  } else if (index < args.tiles.size) {
    work.tile = ListedTile(args, index);
  }
  return work;
}

// For a kernel that prepares the inputs: a block for each row of each tile.
inline LaunchShape BlockForEachRow(const MatmulArgs& args) {
  const bool listed = args.tiles.data != nullptr;
  return {{listed ? args.tiles.size : args.rows.most, listed ? args.tiles.rows : 1, 1},
          std::min(1024, RoundUp(CeilDiv(args.in.width, 4), kWarpSize))};
}

// It starts with the block's row, or is empty.
__device__ __forceinline__ RowTile OwnRow(const MatmulArgs& args, const StepData& step) {
  const auto index = static_cast<int>(blockIdx.x);
  RowTile tile = args.tiles.data == nullptr ? RowTile{0, {index, CountOf(args.rows, step)}}
                                            : ListedTile(args, index);
  tile.rows.begin += static_cast<int>(blockIdx.y);
  return tile;
}

}  // namespace sardine::kernels::gpu::matmul
