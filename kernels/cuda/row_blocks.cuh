#pragma once

#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu {

// A block for each row. Its size fixes the order of a row's sums, and so depends on the width
// alone.
inline LaunchShape RowBlocks(const RowCount& rows, int width) {
  return {{rows.most, 1, 1}, std::min(1024, RoundUp(CeilDiv(width, 4), kWarpSize)), kReduceBytes};
}

__device__ __forceinline__ int Row() { return static_cast<int>(blockIdx.x); }

}  // namespace sardine::kernels::gpu
