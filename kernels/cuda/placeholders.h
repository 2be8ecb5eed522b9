// Tokens that go from one step to the next without passing through the host.
#pragma once

#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

// Offsets are in bytes.
struct Placeholder {
  int64_t to = 0;  // In the step's fixed data, or in its varying data.
  bool varying = false;
  int32_t from = -1;  // In `drawn`. If it is negative, or the token there is, the token is 0.
};

struct FillArgs {
  Varying<Placeholder> placeholders;
  const std::byte* drawn = nullptr;

  // It is never captured.
  bool operator==(const FillArgs& /*other*/) const { return false; }
};

// Writes the tokens into the step's own data, and so must be its first launch.
LaunchPtr FillPlaceholders(const FillArgs& args);

}  // namespace sardine::kernels::gpu
