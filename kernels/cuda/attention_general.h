#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::gpu {

// All pointers are to device memory. Queries and outputs are in the plan's order, as are the keys
// in their pages.
struct GeneralArgs {
  AttentionArgs common;  // Its group is the grid's. Its scale, step and scratch are not used.
  plan::TaskGrid grid;
  int32_t heads = 0;
  plan::Terms terms;
  const AttentionWork* sequences = nullptr;  // As AttentionStep::planned.
  const int32_t* pages = nullptr;
  const uint64_t* cells = nullptr;  // These three are the plan's, or null where it has none.
  const int32_t* query_order = nullptr;
  const int32_t* key_order = nullptr;

  bool operator==(const GeneralArgs&) const = default;
};

LaunchPtr AttendGeneral(const GeneralArgs& args);

}  // namespace sardine::kernels::gpu
