// Moves 16-bit rows between a caller's tensor and the layouts of the attention kernels.
#pragma once

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"
#include "kernels/plan/head_strides.h"

namespace sardine::kernels::gpu {

struct StagingArgs {
  uint16_t* tensor = nullptr;      // [tensor_rows][heads][size]
  uint16_t* additional = nullptr;  // The rows after those.
  plan::HeadStrides strides;
  plan::HeadStrides additional_strides;
  int32_t tensor_rows = 0;
  int32_t heads = 0;
  int32_t size = 0;

  // Element d of a slot's head is at [slot / kPageTokens][head][slot % kPageTokens][d], by these
  // strides. From `size` up to `dim` it is 0.
  uint16_t* staged = nullptr;
  int64_t page_stride = 0;
  int64_t head_stride = 0;
  int64_t slot_stride = 0;
  int32_t dim = 0;

  const int32_t* rows = nullptr;  // Of each slot, or -1 for one that is left alone.
  int64_t slots = 0;

  bool operator==(const StagingArgs&) const = default;
};

LaunchPtr Stage(const StagingArgs& args, int multiprocessors);
LaunchPtr Unstage(const StagingArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
