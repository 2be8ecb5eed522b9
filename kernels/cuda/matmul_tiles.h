// The kernels that Matmul chooses among, and how their blocks share a product.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "kernels/cuda/matmul.h"

namespace sardine::kernels::gpu::matmul {

// One kernel of a family, whose kernels all give the same bits.
struct Tile {
  int outputs = 0;
  int tokens = 0;
  bool folds = true;       // Whether one block can take several segments.
  int fewest_rows = 0;     // That it is worth taking for.
  bool must_fill = false;  // Whether it is only worth taking with a block for most multiprocessors.
  LaunchPtr (*launch)(const MatmulArgs& args, int multiprocessors) = nullptr;
};

// Each family has the tile that it prefers first. The last takes any product.
std::span<const Tile> PlainTiles(DType operands);
std::span<const Tile> QuantizedTiles(DType operands);
std::span<const Tile> Fp8Tiles();
std::span<const Tile> HopperTiles(DType operands);
std::span<const Tile> HopperFp8Tiles();

// Whether each segment may have blocks of its own. Their sums must stay in L2.
bool CanSpread(const MatmulArgs& args, int64_t rows);

// Matmul with a given tile. It must fold, unless there is one segment or they are `spread`.
LaunchPtr MatmulWith(const Tile& tile, bool spread, MatmulArgs args, int multiprocessors);

// What runs before a product in FP8, and after one that is spread.
LaunchPtr RoundInputs(const MatmulArgs& args);
LaunchPtr AddSegments(const MatmulArgs& args);

// Rounded inputs, which start the step's scratch. A row has the codes of its groups, padded with
// zeros, and then their scales in f32.
struct Fp8Rows {
  int width = 0;

  constexpr int Groups() const { return CeilDiv(width, kFp8Group); }
  constexpr int CodeBytes() const { return Groups() * kFp8Group; }
  constexpr int Pitch() const { return CodeBytes() + RoundUp(4 * Groups(), 128); }  // In bytes.
  SARDINE_HOST_DEVICE float* Scales(std::byte* scratch, int64_t row) const {
    return reinterpret_cast<float*>(scratch + row * Pitch() + CodeBytes());
  }
};

// Blocks that run together share weights across this many tiles of tokens, which stay in L2.
inline constexpr int kTokenTilesTogether = 16;

// Along x are tiles of tokens that go together, and along y tiles of outputs. Along z are the next
// such tiles of tokens, with each of their segments if those are spread.
constexpr std::array<int, 3> GridOf(const MatmulArgs& args, int outputs, int tokens) {
  const int tiles = args.tiles.data != nullptr ? args.tiles.size : CeilDiv(args.rows.most, tokens);
  const int together = std::min(tiles, kTokenTilesTogether);
  return {together, CeilDiv(args.weight_rows, outputs),
          CeilDiv(tiles, together) * (args.spread() ? args.split.segments : 1)};
}

}  // namespace sardine::kernels::gpu::matmul
