#pragma once

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"

namespace sardine::gpu {

// Blocks of at least 16 weight rows go along the grid's y.
inline constexpr int kMaxWeightRows = 16 * 65535;

struct MatmulArgs {
  DeviceRows in;
  DeviceRows weights;  // If `gated`, each gate's row is followed by its up row.
  int32_t weight_rows = 0;
  const float* bias = nullptr;  // Null, or in the order of the weights and padded to a pair.
  bool gated = false;
  DeviceRows out;
  RowCount rows;

  bool operator==(const MatmulArgs&) const = default;
};

LaunchPtr Matmul(const MatmulArgs& args, int multiprocessors);

}  // namespace sardine::gpu
