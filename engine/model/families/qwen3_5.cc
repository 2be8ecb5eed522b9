// Qwen3-Next, Qwen3.5 and Qwen3.6: Gated DeltaNet in most layers, and gated attention in the rest.
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/hybrid.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr ExpertsConfig kQwen35Experts = {.count = 256,
                                          .intermediate = 512,
                                          .routing = {.chosen = 8, .renormalize = true},
                                          .shared = 512,
                                          .shared_gate = true};

absl::StatusOr<std::vector<bool>> ReadDeltaLayers(const Json& json, size_t layers) {
  if (const Json types = json["layer_types"]; !types.IsNull()) {
    return ReadRecurrentLayers(types, layers, {{"linear_attention"}});
  }
  ASSIGN_OR_RETURN(const int64_t period, json["full_attention_interval"].IntOr(4, 1, kMaxCount));
  std::vector<bool> recurrent(layers);
  for (size_t i = 0; i < layers; ++i) recurrent[i] = (i + 1) % period != 0;
  return recurrent;
}

absl::Status ReadQwenHybrid(const Json& json, LlamaLike family, ModelConfig& config) {
  family.own_keys.emplace_back("partial_rotary_factor");
  family.head_dim = 256;
  family.rope = {.partial = true, .default_share = 0.25, .sections = {11, 11, 10}};
  family.qk_norm = true;
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"attn_output_gate", "true"}}}));
  config.norms.adds_one = true;
  for (LayerConfig& layer : config.layers) layer.attention().gated = true;

  ScanConfig scan = {{kernels::ScanRule::kGatedDelta, /*heads=*/32, /*key_heads=*/16,
                      /*key_dim=*/128, /*value_dim=*/128}};
  RETURN_IF_ERROR(ReadScan(
      {json["linear_num_value_heads"], json["linear_num_key_heads"], json["linear_key_head_dim"],
       json["linear_value_head_dim"], json["linear_conv_kernel_dim"]},
      scan));
  RETURN_IF_ERROR(CheckConvolutionActivation(json["hidden_act"]));
  RETURN_IF_ERROR(CheckConvolutionActivation(json["output_gate_type"]));
  ASSIGN_OR_RETURN(const std::vector<bool> recurrent, ReadDeltaLayers(json, config.layers.size()));
  return UseRecurrentLayers(json, recurrent, scan, config);
}

absl::Status ReadQwen35Text(const Json& json, ModelConfig& config) {
  return ReadQwenHybrid(json, {.kv_heads = 4}, config);
}

// Every layer has experts, so there need be no `intermediate_size`.
absl::Status ReadQwen35MoeText(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadQwenHybrid(
      json, {.own_keys = {"num_experts"}, .sizes = {.intermediate = 1}, .kv_heads = 2}, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"norm_topk_prob", "true"}}}));
  return ReadQwenExperts(json, kQwen35Experts, config);
}

absl::Status ReadQwen3Next(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadQwenHybrid(json, {.own_keys = {"num_experts"}, .kv_heads = 2}, config));
  RecurrentNames& names = config.names.recurrent;
  names.inputs = {"linear_attn.in_proj_qkvz"};
  names.steps = {"linear_attn.in_proj_ba"};
  names.fused_by_key_head = true;
  ExpertsConfig experts = kQwen35Experts;
  experts.count = 512;
  experts.routing.chosen = 10;
  ASSIGN_OR_RETURN(experts.routing.renormalize, json["norm_topk_prob"].BoolOr(true));
  return ReadQwenExperts(json, experts, config);
}

// Its norms have had their 1 added. Qwen3.5's value heads are reordered, and Qwen3-Next's are not.
template <bool Next>
absl::Status ReadQwenHybridGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.multimodal = true, .qk_norm = true}, gguf));
  TensorNames& names = gguf.config.names;
  names.norms = {"attn_norm", "post_attention_norm"};
  for (LayerConfig& layer : gguf.config.layers) layer.attention().gated = true;
  // The tensors say the same as these two.
  for (const char* key : {"full_attention_interval", "attention.recurrent_layers"})
    gguf.keys.Skip(key);
  RETURN_IF_ERROR(ReadGgufScan({{.keys_take_turns = !Next}}, gguf));
  RecurrentNames& own = names.recurrent;
  own.fused_by_key_head = Next;
  if (gguf.AnyLayerHas("attn_gate.weight")) own.inputs = {"attn_qkv", "attn_gate"};
  if (gguf.AnyLayerHas("attn_qkv_gate.weight")) own.inputs = {"attn_qkv_gate"};
  own.steps = {Next ? "ssm_ba" : "ssm_beta_alpha"};
  if (gguf.AnyLayerHas("ssm_alpha.weight")) own.steps = {"ssm_beta", "ssm_alpha"};
  if (!gguf.AnyLayerHas("ffn_gate_inp.weight")) return absl::OkStatus();
  return ReadGgufExperts(kQwen35Experts, gguf);
}

}  // namespace

const Family kQwen35 = {.type = "qwen3_5",
                        .class_prefix = "Qwen3_5",
                        .read = ReadWrapped<ReadQwen35Text>,
                        .gguf_architecture = "qwen35",
                        .read_gguf = ReadQwenHybridGguf<false>};
const Family kQwen35Text = {"qwen3_5_text", "Qwen3_5", ReadQwen35Text};
const Family kQwen35Moe = {.type = "qwen3_5_moe",
                           .class_prefix = "Qwen3_5Moe",
                           .read = ReadWrapped<ReadQwen35MoeText>,
                           .gguf_architecture = "qwen35moe",
                           .read_gguf = ReadQwenHybridGguf<false>};
const Family kQwen35MoeText = {"qwen3_5_moe_text", "Qwen3_5Moe", ReadQwen35MoeText};
const Family kQwen3Next = {.type = "qwen3_next",
                           .class_prefix = "Qwen3Next",
                           .read = ReadQwen3Next,
                           .gguf_architecture = "qwen3next",
                           .read_gguf = ReadQwenHybridGguf<true>};

}  // namespace sardine::model
