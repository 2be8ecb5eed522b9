#pragma once

#include <cstdint>

namespace sardine::kernels::gpu {

// The most that a gather takes of the step's scratch. A larger one goes in pieces of whole rows.
inline constexpr int64_t kMostGatherBytes = 32 << 20;

// What a GPU must keep free to join a group. NCCL's part is an estimate.
inline constexpr int64_t kGroupReserveBytes = (int64_t{1536} << 20) + kMostGatherBytes;

}  // namespace sardine::kernels::gpu
