// The operations that take one row at a time. Backend describes what they compute.
#pragma once

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/quantized_blocks.h"

namespace sardine::kernels::gpu {

// out[i] = or += scale * from[indices[i]].
struct CopyRowsArgs {
  DeviceRows from;
  Fixed<int32_t> indices;
  DeviceRows out;
  float scale = 1;
  bool add = false;
  BandShape bands;  // These two are of `from`, as in MatmulArgs.
  const int32_t* order = nullptr;
  RowCount rows;

  bool operator==(const CopyRowsArgs&) const = default;
};

struct RopeAnglesArgs {
  DeviceRows frequencies;
  // Null, or which of a row's three positions each frequency takes. Without it a row has one.
  const float* axes = nullptr;
  float scale = 1;
  Fixed<int32_t> positions;
  Fixed<int32_t> sets;  // For each row, its row of `frequencies`. Unset for all 0.
  DeviceRows out;
  RowCount rows;

  bool operator==(const RopeAnglesArgs&) const = default;
};

struct AddNormArgs {
  DeviceRows residual;
  DeviceRows delta;
  DeviceRows weight;
  DeviceRows bias;
  float epsilon = 0;
  bool centered = false;
  bool into_residual = false;
  DeviceRows out;
  RowCount rows;

  bool operator==(const AddNormArgs&) const = default;
};

struct RopeStoreArgs {
  DeviceRows qkv;
  DeviceRows angles;
  const float* q_norm = nullptr;
  const float* k_norm = nullptr;
  float epsilon = 0;
  Fixed<int32_t> positions;
  Fixed<int32_t> pages;  // For each row, the one that takes its key and value.
  DeviceKv kv;
  const float* query_gains = nullptr;
  int32_t gain_period = 1;
  int32_t query_heads = 0;
  int32_t heads = 0;  // Those, and any KV heads.
  // Where the step's results have a byte for each row and each query or KV head, which is set to 1
  // if that head overflows. The step's first store also sets the others to 0.
  int64_t overflows = 0;
  bool first = false;
  RowCount rows;

  bool operator==(const RopeStoreArgs&) const = default;
};

struct PoolArgs {
  DeviceRows in;
  Fixed<Range> runs;
  bool maximum = false;  // Or else the mean.
  DeviceRows out;
  RowCount rows;

  bool operator==(const PoolArgs&) const = default;
};

LaunchPtr CopyRows(const CopyRowsArgs& args);
LaunchPtr RopeAngles(const RopeAnglesArgs& args);
LaunchPtr AddNorm(const AddNormArgs& args);
LaunchPtr RopeStore(const RopeStoreArgs& args);
LaunchPtr Pool(const PoolArgs& args);

}  // namespace sardine::kernels::gpu
