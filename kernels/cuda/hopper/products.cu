// Hopper's tiles. Those for few rows only stream weights, so a multiprocessor holds several, with
// about 100 KB of weights in flight or more.
#include "kernels/cuda/hopper/product_kernel.cuh"

namespace sardine::kernels::gpu::matmul {
namespace {

// The largest has no registers for a second set of sums.
template <WgmmaType Type>
constexpr Tile kHopper[] = {
    // NOLINTBEGIN(google-readability-casting): Clang spells an enum as a template argument so.
    HopperTileOf<HopperTiling<Type, 128, 256, 4, 1, false>>(129, /*must_fill=*/true),
    HopperTileOf<HopperTiling<Type, 128, 128, 6>>(65, /*must_fill=*/true),
    HopperTileOf<HopperTiling<Type, 64, 64, 6, 2>>(33),
    HopperTileOf<HopperTiling<Type, 64, 32, 5, 3>>(9),
    HopperTileOf<HopperTiling<Type, 64, 8, 8, 3>>(0)};
// NOLINTEND(google-readability-casting)

constexpr Tile kHopperFp8[] = {
    HopperTileOf<HopperTiling<WgmmaType::kE4m3, 128, 128, 5>>(65, /*must_fill=*/true),
    HopperTileOf<HopperTiling<WgmmaType::kE4m3, 64, 64, 5, 2>>(33),
    HopperTileOf<HopperTiling<WgmmaType::kE4m3, 64, 32, 5, 3>>(9),
    HopperTileOf<HopperTiling<WgmmaType::kE4m3, 64, 8, 7, 3>>(0)};

}  // namespace

std::span<const Tile> HopperTiles(DType operands) {
  return operands == DType::kBf16 ? kHopper<WgmmaType::kBf16> : kHopper<WgmmaType::kF16>;
}

std::span<const Tile> HopperFp8Tiles() { return kHopperFp8; }

}  // namespace sardine::kernels::gpu::matmul
