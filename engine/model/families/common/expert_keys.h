// What mixtures of experts read alike.
#pragma once

#include <string_view>

#include "base/json.h"
#include "engine/model/families/common/gguf_like.h"

namespace sardine::model {

// `experts` comes with the family's defaults. The count is `num_local_experts`, or else `count_key`.
// If it is 0, nothing more is read.
absl::Status ReadExpertCounts(const Json& json, std::string_view count_key, ExpertsConfig& experts);

// For a router that chooses within its best groups. The counts must be known.
absl::Status ReadExpertGroups(const Json& groups, const Json& chosen, ExpertsConfig& experts);

// Qwen's keys: experts of `moe_intermediate_size`, in the layers that `decoder_sparse_step` and
// `mlp_only_layers` pick. If the defaults have a shared expert, its size is read too.
absl::Status ReadQwenExperts(const Json& json, ExpertsConfig experts, ModelConfig& config);

// Gives experts to the layers that have their tensors. `experts` has what the architecture implies.
absl::Status ReadGgufExperts(ExpertsConfig experts, GgufModel& gguf);

}  // namespace sardine::model
