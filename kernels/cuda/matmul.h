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

// What adapters add to a product's sums: rows of f32 in the step's scratch, whose outputs are in
// the order of the Piece's source.
struct Addends {
  Fixed<int32_t> places;  // For each of the product's rows, which is its own, or kNoPlace.
  int64_t offset = 0;
  int32_t pitch = 0;  // It is 0 if there are none.

  bool operator==(const Addends&) const = default;
};

inline constexpr int kMostSegments = 8;
inline constexpr int kSegmentUnit = 256;  // Every tile's depth divides it.

// How a product's inputs are cut. Each segment is summed from zero, and the segments are then added
// in order, whether one block has them all or each has its own. So the bits follow from this alone.
struct Split {
  int32_t segments = 1;
  int32_t inputs = 1 << 30;  // Of each but the last.

  // Into no more than `most`.
  static constexpr Split Of(int inputs, int most) {
    const int each = RoundUp(CeilDiv(inputs, most), kSegmentUnit);
    return {CeilDiv(inputs, each), each};
  }
  bool operator==(const Split&) const = default;
};

// For a matrix, or for any shard of one, that has so many rows of weights in all.
Split SplitFor(int64_t whole_rows, int inputs);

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
  // These three decide the bits, and so are chosen when the weights are loaded.
  Split split;
  bool hopper = false;  // Whether it takes wgmma and TMA, which quantized weights do only in FP8.
  bool fp8 = false;     // Whether its inputs are rounded to E4M3, as its weights are.
  // Matmul sets it if each segment is to have blocks of its own. They leave their sums there in the
  // step's scratch, as f32 [segment][rows.most][PitchOf(weight_rows)].
  int64_t partials = -1;

  constexpr bool spread() const { return partials >= 0; }
  constexpr bool quantized() const { return bands.groups > 0; }
  bool operator==(const MatmulArgs&) const = default;
};

// Up to three kernels: one that rounds the inputs, the product, and one that adds the segments.
LaunchPtr Matmul(const MatmulArgs& args, int multiprocessors);

// What must run before a product that has an order.
LaunchPtr Reorder(const MatmulArgs& args);

// What the two take of the start of the step's scratch, for so many rows.
int64_t MatmulScratchBytes(const MatmulArgs& args, int64_t rows);

}  // namespace sardine::kernels::gpu
