#include "engine/model/families/common/unserved.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace sardine::model {
namespace {

struct Lack {
  std::string_view key;
  std::string_view feature;
};

constexpr auto kLacks = std::to_array<Lack>({
    {"index_topk", "sparse attention"},
    {"compress_ratios", "compressed attention"},
    {"hc_mult", "hyper-connections"},
    {"is_encoder_decoder", "cross-attention"},
    {"cross_attention_layers", "cross-attention"},
    {"attention_chunk_size", "chunked attention"},
    {"alibi", "ALiBi"},
    {"linear_attn_config", "Kimi's delta attention"},
    {"time_step_rank", "Mamba-1 layers"},
    {"mamba_dt_rank", "Mamba-1 layers"},
    {"use_parallel_residual", "attention beside the MLP"},
    {"parallel_attn", "attention beside the MLP"},
    {"relative_attention", "disentangled attention"},
});

}  // namespace

std::string WhatIsLacking(const Json& json) {
  std::vector<std::string> found;
  for (const auto& [key, feature] : kLacks) {
    const auto in_effect = [key](const Json& config) {
      return config.IsObject() && !config[key].IsNull() && config[key].Brief() != "false";
    };
    if (in_effect(json) || in_effect(json["text_config"]))
      found.push_back(Cat(feature, " (", key, ")"));
  }
  if (found.empty()) return ": Sardine has no reader for its config and tensors";
  return Cat(": it needs ", absl::StrJoin(found, ", "), ", which Sardine lacks");
}

}  // namespace sardine::model
