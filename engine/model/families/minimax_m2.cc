// Mixtral's experts behind a sigmoid router, and a norm on all of a token's queries and keys.
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr kernels::Routing kMiniMaxRouting = {
    .chosen = 8, .renormalize = true, .sigmoid = true, .epsilon = 1e-20F};

absl::Status ReadMiniMaxM2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"use_qk_norm", "true"},
                                         {"qk_norm_type", R"("per_layer")"},
                                         {"scoring_func", R"("sigmoid")"},
                                         {"use_routing_bias", "true"},
                                         {"shared_intermediate_size", "0"}}}));
  ASSIGN_OR_RETURN(const int64_t head_dim, json["head_dim"].IntOr(128, 2, kMaxCount));
  ASSIGN_OR_RETURN(const double rotated, json["rotary_dim"].IntOr(head_dim, 2, head_dim));
  const LlamaLike family = {
      .own_keys = {"num_experts", "num_local_experts", "partial_rotary_factor"},
      .kv_heads = 8,
      .head_dim = 128,
      .max_positions = 196608,
      .rope = {.default_theta = 5e6, .partial = true, .default_share = rotated / head_dim},
      .bias = Bias::kNever,
      .qk_norm = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  for (LayerConfig& layer : config.layers) layer.attention().qk_norm_spans_heads = true;
  RETURN_IF_ERROR(ReadWindows(json, {.when = WindowRule::When::kNever}, config));
  return ReadMixtralExperts(json, {.count = 256, .routing = kMiniMaxRouting, .routing_bias = true},
                            config);
}

absl::Status ReadMiniMaxM2Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = true}, gguf));
  for (LayerConfig& layer : gguf.config.layers) layer.attention().qk_norm_spans_heads = true;
  return ReadGgufExperts({.routing = kMiniMaxRouting}, gguf);
}

}  // namespace

const Family kMiniMaxM2 = {.type = "minimax_m2",
                           .class_prefix = "MiniMaxM2",
                           .read = ReadMiniMaxM2,
                           .ignores_auto_map = true,
                           .gguf_architecture = "minimax-m2",
                           .read_gguf = ReadMiniMaxM2Gguf};

}  // namespace sardine::model
