// Attend and Explain as a client asks for them, in no particular protocol.
#pragma once

#include <optional>
#include <vector>

#include "kernels/plan/limits.h"
#include "sardine/attention.h"
#include "sardine/pack.h"

namespace sardine::service {

// The work is about five seconds of two cores.
inline constexpr kernels::plan::AttentionLimits kServedAttentionLimits = {
    .plan = {.steps = 1 << 25, .bytes = 64 << 20},
    .work = int64_t{1} << 38,
    .result_bytes = 64 << 20,
    .device_bytes = 256 << 20};
inline constexpr int64_t kMaxExplainedTokens = 1 << 22;

struct AttendCall {
  AttentionInputs inputs;
  std::optional<Pack> pack;  // In place of the layout. The tensors are padded, as the results are.
  bool alibi = false;        // With the usual slopes.
  std::vector<PartialResult> merge_with;
};

struct ExplainCall {
  AttendCall call;  // Shapes that are missing are made up.
  std::optional<int> gpu;
  std::optional<DType> dense;
  std::optional<kernels::plan::TileShape> tiles;
};

struct ExplainResult {
  Explanation explanation;
  std::optional<HostTensor> dense;
  std::optional<TileLists> tiles;
};

absl::StatusOr<AttentionResult> Answer(Attention& attention, const AttendCall& call,
                                       const Proceed& proceed);
absl::StatusOr<ExplainResult> Answer(Attention& attention, const ExplainCall& question);

}  // namespace sardine::service
