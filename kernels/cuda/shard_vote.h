#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/group.h"

namespace sardine::kernels::gpu {

// Numbers above 0, and then zeros.
using Ballot = std::array<int64_t, 64>;

// All the shards of a stage call it together, and all get the first of shard 0's numbers that is on
// every ballot, or 0 if there is none.
absl::StatusOr<int64_t> FirstInCommon(const Ballot& own, Link& link);

}  // namespace sardine::kernels::gpu
