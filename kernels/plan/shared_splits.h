// Sequences that got a prefix from the cache hold the same pages, and a step need read those once.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/backend.h"

namespace sardine::kernels::plan {

// The keys from split * split_keys up to the next split.
struct SharedSplit {
  int32_t split = 0;
  std::vector<int32_t> sequences;  // Two or more, in the batch's order.

  bool operator==(const SharedSplit&) const = default;
};

// Among the sequences that have from 1 to `most_queries` rows in the step, finds those that hold a
// split in the same pages, and whose every row sees all of it. So it needs no mask, and any one's
// page table serves for all. Each split is grouped by itself, so prefixes may nest. `split_keys` is
// a whole number of pages. The time is linear in the size of the page tables.
std::vector<SharedSplit> FindSharedSplits(const Batch& batch, const AttentionSpec& spec,
                                          int32_t split_keys, int32_t most_queries);

}  // namespace sardine::kernels::plan
