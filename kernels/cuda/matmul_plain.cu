// The tiles for 16-bit weights. With few rows, 4,096 outputs must be cut fine to reach every
// multiprocessor, and a block must then keep 32 KB of weights in flight to cover the memory's
// latency. None takes more than the 99 KB of sm_86.
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine::kernels::gpu::matmul {
namespace {

// Four warps have no registers for a second set of the largest tile's sums.
template <DType Type>
constexpr Tile kPlain[] = {
    // NOLINTBEGIN(google-readability-casting): Clang spells an enum as a template argument so.
    TileOf<Type, Tiling<Form::kPlain, 128, 128, 64, 2, 2, 3, false>>(65, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kPlain, 128, 128, 64, 4, 2, 3>>(65, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kPlain, 64, 64, 64, 2, 2, 6>>(33, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kPlain, 32, 32, 128, 2, 2, 5>>(17),
    TileOf<Type, Tiling<Form::kPlain, 32, 16, 128, 2, 1, 6>>(9),
    TileOf<Type, Tiling<Form::kPlain, 16, 8, 256, 1, 1, 5>>(0)};
// NOLINTEND(google-readability-casting)

}  // namespace

std::span<const Tile> PlainTiles(DType operands) {
  return operands == DType::kBf16 ? kPlain<DType::kBf16> : kPlain<DType::kF16>;
}

}  // namespace sardine::kernels::gpu::matmul
