#pragma once

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

// The step's scratch starts with a part for each shard, as NCCL delivers them. A part begins with
// the shard's columns of the rows in `piece`, at the pitch of their own width.
struct JoinSharesArgs {
  DeviceRows out;
  RowCount rows;
  int32_t rows_each = 1;  // Of `out`, for each of `rows`.
  Range piece;            // Rows of `out`. Those that the step lacks are left alone.
  int32_t shards = 0;
  int32_t widest = 0;   // Of the shares.
  Fixed<Range> shares;  // Unset if all are that wide.

  constexpr int64_t PartBytes() const {
    return int64_t{piece.size()} * PitchOf(widest) * SizeOf(out.dtype);
  }
  bool operator==(const JoinSharesArgs&) const = default;
};

// Copies the parts to their columns.
LaunchPtr JoinShares(const JoinSharesArgs& args);

}  // namespace sardine::kernels::gpu
