#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"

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

struct MatmulArgs {
  DeviceRows in;
  DeviceRows weights;       // If `gated`, each gate's row is followed by its up row.
  int32_t weight_rows = 0;  // Of one matrix.
  // If there is one, the weights are QuantizedBlocks, and each matrix starts a band.
  Quantization quantization = Quantization::kNone;
  const float* bias = nullptr;  // Null, or in the order of the weights and padded to a pair.
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;
  DeviceRows out;
  RowCount rows;
  RowTiles tiles;  // If there are any, they take the place of `rows`, and there is no bias.

  bool operator==(const MatmulArgs&) const = default;
};

LaunchPtr Matmul(const MatmulArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
