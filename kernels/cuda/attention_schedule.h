#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention.h"

namespace sardine::gpu {

// One kind of attention over one batch, cut into work for blocks. See AttentionStep.
struct AttentionSchedule {
  PlanKey key;  // Of the sequences that have more than one query.
  std::vector<AttentionWork> planned;
  std::vector<AttentionWork> decodes;
  std::vector<SpreadRow> spread;
};

// Decode rows of more than one split are spread, the longest first, while `slots` last. Any other
// is folded by the block that walks it, to the same bits.
AttentionSchedule ScheduleAttention(const Batch& batch, const AttentionSpec& spec, int64_t slots);

}  // namespace sardine::gpu
