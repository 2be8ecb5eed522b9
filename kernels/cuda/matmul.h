#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/quantized_blocks.h"

namespace sardine::kernels::gpu {

// Blocks of at least 16 weight rows go along the grid's y.
inline constexpr int kMaxWeightRows = 16 * 65535;

// The tiles of a product take a power of two of rows, within these.
inline constexpr int kFewestTileRows = 8;
inline constexpr int kMostTileRows = 128;

// Rows that go through one of several matrices, which lie end to end. It may be empty.
struct RowTile {
  int32_t matrix = 0;
  Range rows;
};

// A list that an earlier kernel of the step has made.
struct RowTiles {
  RowTile* data = nullptr;
  int32_t size = 0;
  int32_t rows = 0;  // The most in one.

  bool operator==(const RowTiles&) const = default;
};

inline constexpr int32_t kNoPlace = -1;

// What adapters add to a product, whose sums start from it: rows of f32 in the step's scratch,
// whose outputs are in the order of the Piece's source.
struct Addends {
  Fixed<int32_t> places;  // For each of the product's rows, which is its own, or kNoPlace.
  int64_t offset = 0;
  int32_t pitch = 0;  // It is 0 if there are none.

  bool operator==(const Addends&) const = default;
};

// One Piece of a matrix, or of each of several experts.
struct MatmulArgs {
  DeviceRows in;
  DeviceRows weights;       // If `gated`, each gate's row is followed by its up row.
  int32_t weight_rows = 0;  // Of one matrix.
  BandShape bands;          // If the weights are quantized. Each matrix starts a band.
  StagedBand staged;        // Matmul sets it, for the tile that it chooses.
  // Null, or each matrix's order of inputs. The product then reads its inputs from the step's
  // scratch, where Reorder has put them in that order.
  const int32_t* order = nullptr;
  int32_t first_output = 0;
  bool unpaired = false;  // Matmul sets it, for a piece that shares a pair of outputs with another.
  bool multiplies = false;
  const float* bias = nullptr;  // Null, or a row for each matrix, in the order of its weights.
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;
  DeviceRows out;
  RowCount rows;
  RowTiles tiles;  // If there are any, they take the place of `rows`.
  // Those of the tiles' matrices that `weights` has. The other tiles are left alone.
  int32_t first_matrix = 0;
  int32_t matrices = 1;
  Addends addends;

  constexpr bool quantized() const { return bands.groups > 0; }
  bool operator==(const MatmulArgs&) const = default;
};

LaunchPtr Matmul(MatmulArgs args, int multiprocessors);

// What must run before a product that has an order.
LaunchPtr Reorder(const MatmulArgs& args);

// What it takes of the step's scratch, for so many rows.
constexpr int64_t MatmulScratchBytes(const MatmulArgs& args, int64_t rows) {
  return args.order == nullptr ? 0 : rows * PitchOf(args.weights.width) * 2;
}

}  // namespace sardine::kernels::gpu
