// Recurrent layers and gates. Backend describes what they compute.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

struct StateSequence {
  Range rows;
  int32_t source = kZeroState;
  Range saves;
};

struct StateLists {
  Varying<StateTables::Save> saves;
  Varying<int32_t> blocks;
};

// A batch's StateTables, and where one operation's tiles are.
struct DeviceStates {
  Fixed<StateSequence> sequences;
  Fixed<int32_t> sequence_of_row;
  Fixed<StateLists> lists;
  RowCount count;  // Of sequences.
  std::byte* pool = nullptr;
  int32_t block_bytes = 0;
  StateTiles tiles;

  bool operator==(const DeviceStates&) const = default;
};

struct ConvolveArgs {
  DeviceRows in;
  DeviceRows weights;
  int32_t taps = 0;
  const float* bias = nullptr;
  bool silu = false;
  DeviceStates states;
  DeviceRows out;
  RowCount rows;

  bool operator==(const ConvolveArgs&) const = default;
};

struct DeviceScanArgs {
  DeviceRows in;
  DeviceRows gates;
  ScanShape shape;
  const float* rate = nullptr;
  const float* bias = nullptr;
  const float* skip = nullptr;
  DeviceStates states;
  DeviceRows out;

  bool operator==(const DeviceScanArgs&) const = default;
};

struct DeviceGateArgs {
  DeviceRows in;
  DeviceRows gates;
  GateKind kind = GateKind::kPlain;
  const float* norm = nullptr;
  Range columns;
  int32_t shift = 0;
  float scale = 1;
  float low = 0;
  float high = 0;
  int32_t group = 0;  // All the columns, if there is no norm.
  float epsilon = 0;
  bool norm_first = false;
  bool add = false;
  DeviceRows out;
  RowCount rows;

  bool operator==(const DeviceGateArgs&) const = default;
};

// The second must follow the first, which reads what the second replaces.
LaunchPtr Convolve(const ConvolveArgs& args);
LaunchPtr SaveLastInputs(const ConvolveArgs& args);
LaunchPtr Scan(const DeviceScanArgs& args);
LaunchPtr Gate(const DeviceGateArgs& args);

}  // namespace sardine::kernels::gpu
