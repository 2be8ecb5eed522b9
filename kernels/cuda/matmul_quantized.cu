// The tiles for weights that are widened. Their stages are smaller than those of 16-bit weights, so
// there are more of them.
#include "kernels/cuda/matmul_kernel.cuh"

namespace sardine::kernels::gpu::matmul {
namespace {

// The largest has no registers for a second set of sums.
template <DType Type>
constexpr Tile kQuantized[] = {
    // NOLINTBEGIN(google-readability-casting): Clang spells an enum as a template argument so.
    TileOf<Type, Tiling<Form::kQuantized, 128, 128, 64, 4, 2, 3, false>>(65, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kQuantized, 128, 96, 64, 4, 2, 4>>(65, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kQuantized, 64, 64, 64, 2, 2, 6>>(33, /*must_fill=*/true),
    TileOf<Type, Tiling<Form::kQuantized, 32, 32, 128, 2, 2, 6>>(17),
    TileOf<Type, Tiling<Form::kQuantized, 32, 16, 128, 2, 1, 8>>(9),
    TileOf<Type, Tiling<Form::kQuantized, 16, 8, 256, 1, 1, 8>>(0)};
// NOLINTEND(google-readability-casting)

}  // namespace

std::span<const Tile> QuantizedTiles(DType operands) {
  return operands == DType::kBf16 ? kQuantized<DType::kBf16> : kQuantized<DType::kF16>;
}

}  // namespace sardine::kernels::gpu::matmul
