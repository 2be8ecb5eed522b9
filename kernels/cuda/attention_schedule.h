#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention.h"

namespace sardine::kernels::gpu {

// One kind of attention over one batch, cut into work for blocks. See AttentionStep.
struct AttentionSchedule {
  plan::PlanKey key;  // Of the sequences that are planned.
  std::vector<AttentionWork> planned;
  std::vector<AttentionWork> decodes;
  std::vector<SpreadRow> spread;
  int32_t decode_rows = 0;  // As in AttentionArgs.
};

// If not, its rows are decode rows: there is one, or they are a short chunk after cached keys.
bool IsPlanned(const Batch& batch, int sequence);

// Decode rows of more than one split are spread, the longest first, while `slots` last. Any other
// is folded by the block that walks it, to the same bits. Spread rows that see all of a split, in
// the same pages, go through it together, as many as a block has room for.
//
// It has either the sequences that are `open` in this attention, or the others.
AttentionSchedule ScheduleAttention(const Batch& batch, const AttentionSpec& spec, int64_t slots,
                                    bool open = false);

}  // namespace sardine::kernels::gpu
