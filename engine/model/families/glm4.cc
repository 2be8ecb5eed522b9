// GLM-4, and the mixtures of GLM-4.5 on. Half of each head rotates.
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

constexpr RopeKeys kGlmRope = {.partial = true, .default_share = 0.5};

absl::Status ReadGlmLayers(const Json& json, const LlamaLike& family, bool biased_by_default,
                           ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  ASSIGN_OR_RETURN(const bool biased, json["attention_bias"].BoolOr(biased_by_default));
  for (LayerConfig& layer : config.layers) layer.attention().qkv_bias = biased;
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

absl::Status ReadGlm4(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"partial_rotary_factor"},
                            .kv_heads = 2,
                            .head_dim = 128,
                            .max_positions = 131072,
                            .rope = kGlmRope,
                            .epsilon = 1.5625e-7,
                            .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadGlmLayers(json, family, /*biased_by_default=*/true, config));
  config.norms.place = NormPlace::kAround;
  config.names.norms = {"input_layernorm", "post_self_attn_layernorm", "post_attention_layernorm",
                        "post_mlp_layernorm"};
  config.names.up = {"mlp.gate_up_proj"};
  config.names.paired = 2 * static_cast<int>(config.ropes[0].frequencies.size());
  return absl::OkStatus();
}

absl::Status ReadGlm4Moe(const Json& json, ModelConfig& config) {
  LlamaLike family = {.own_keys = {"partial_rotary_factor", "num_local_experts"},
                      .kv_heads = 8,
                      .max_positions = 131072,
                      .rope = kGlmRope,
                      .epsilon = 1e-5,
                      .bias = Bias::kNever};
  ASSIGN_OR_RETURN(family.qk_norm, json["use_qk_norm"].BoolOr(false));
  RETURN_IF_ERROR(ReadGlmLayers(json, family, /*biased_by_default=*/false, config));
  const ExpertsConfig experts = {
      .count = 128, .intermediate = 1408, .routing = kDeepSeekRouting, .shared = 1};
  return ReadDeepSeekExperts(json, experts, /*dense_layers=*/1, config);
}

absl::Status ReadGlm4Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  gguf.config.names.paired_by_converter = false;
  gguf.config.norms.place = NormPlace::kAround;
  gguf.config.names.norms = {"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"};
  return absl::OkStatus();
}

absl::Status ReadGlm4MoeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = gguf.LayerHas(0, "attn_q_norm.weight")}, gguf));
  gguf.config.names.norms = {"attn_norm", "post_attention_norm"};
  return ReadGgufExperts({.routing = kDeepSeekRouting}, gguf);
}

}  // namespace

const Family kGlm4 = {.type = "glm4",
                      .class_prefix = "Glm4",
                      .read = ReadGlm4,
                      .gguf_architecture = "glm4",
                      .read_gguf = ReadGlm4Gguf};
const Family kGlm4Moe = {.type = "glm4_moe",
                         .class_prefix = "Glm4Moe",
                         .read = ReadGlm4Moe,
                         .gguf_architecture = "glm4moe",
                         .read_gguf = ReadGlm4MoeGguf};

}  // namespace sardine::model
