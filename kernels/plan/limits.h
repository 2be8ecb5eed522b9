#pragma once

#include <cstdint>

#include "kernels/plan/plan.h"

namespace sardine::kernels::plan {

// What one call may cost. Past any of these it is ResourceExhausted.
struct AttentionLimits {
  PlanLimits plan;           // Its steps bound an export too.
  int64_t work = INT64_MAX;  // Multiply-adds, with other work counted by the time that it takes.
  int64_t result_bytes = int64_t{1} << 40;
  int64_t device_bytes = INT64_MAX;  // Of a GPU's staged copies of the operands.
};

}  // namespace sardine::kernels::plan
