// What mixtures of experts read alike.
#pragma once

#include <string_view>

#include "base/json.h"
#include "engine/model/families/common/gguf_like.h"

namespace sardine::model {

inline constexpr kernels::Routing kDeepSeekRouting = {
    .chosen = 8, .renormalize = true, .sigmoid = true, .epsilon = 1e-20F};

// `experts` comes with the family's defaults. The count is `num_local_experts`, or else
// `count_key`. If it is 0, nothing more is read.
absl::Status ReadExpertCounts(const Json& json, std::string_view count_key, ExpertsConfig& experts);

// DeepSeek V3's keys for the counts, the groups and the weights.
absl::Status ReadDeepSeekRouter(const Json& json, ExpertsConfig& experts);

// Those, and its keys for the sizes and for how many layers stay dense. The defaults' `shared` is a
// count of experts.
absl::Status ReadDeepSeekExperts(const Json& json, ExpertsConfig experts, int dense_layers,
                                 ModelConfig& config);

// Experts of the MLP's size take its place in every layer.
absl::Status ReadExpertsOfEveryLayer(const Json& json, ExpertsConfig experts, ModelConfig& config);
// The same, with its activation and Mixtral's names.
absl::Status ReadMixtralExperts(const Json& json, ExpertsConfig experts, ModelConfig& config);

// Qwen's keys: experts of `moe_intermediate_size`, in the layers that `decoder_sparse_step` and
// `mlp_only_layers` pick. If the defaults have a shared expert, its size is read too.
absl::Status ReadQwenExperts(const Json& json, ExpertsConfig experts, ModelConfig& config);

// Gives experts to the layers that have their tensors. `experts` has what the architecture implies.
absl::Status ReadGgufExperts(ExpertsConfig experts, GgufModel& gguf);

}  // namespace sardine::model
