// Attention with sinks, and experts with biases and a clamped gate.
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr ExpertsConfig kGptOssExperts = {.count = 128,
                                          .routing = {.chosen = 4, .renormalize = true},
                                          .activation = kernels::Activation::kClampedSwish,
                                          .cap = 7,
                                          .routed_bias = true};

absl::Status ReadGptOss(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"swiglu_alpha", "1.702"}}}));
  // transformers would fill in the published model's YaRN.
  if (json["rope_scaling"].IsNull() && json["rope_parameters"].IsNull()) {
    return Invalid(json["rope_parameters"].Where(), " is missing");
  }
  const LlamaLike family = {.own_keys = {"num_experts", "num_local_experts"},
                            .kv_heads = 8,
                            .head_dim = 64,
                            .max_positions = 131072,
                            .rope = {.default_theta = 150000},
                            .epsilon = 1e-5,
                            .activation_key = ""};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  ASSIGN_OR_RETURN(const bool biased, json["attention_bias"].BoolOr(true));
  for (LayerConfig& layer : config.layers) {
    AttentionConfig& attention = layer.attention();
    attention.qkv_bias = attention.output_bias = biased;
    attention.sinks = true;
  }
  ExpertsConfig experts = kGptOssExperts;
  ASSIGN_OR_RETURN(experts.cap, ReadPositive(json["swiglu_limit"], experts.cap));
  RETURN_IF_ERROR(ReadExpertsOfEveryLayer(json, experts, config));
  config.names.experts = {
      .router = "mlp.router",
      .stack_biases = {"mlp.experts.gate_up_proj_bias", "", "mlp.experts.down_proj_bias"},
      .may_be_transposed = true,
      .alternate = true};
  const WindowRule windows = {.when = WindowRule::When::kUnlessNull,
                              .size = 128,
                              .slides = [](int layer) { return layer % 2 == 0; }};
  return ReadWindows(json, windows, config);
}

absl::Status ReadGptOssGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.truncates_yarn = false}, gguf));
  TensorNames& names = gguf.config.names;
  names.norms = {"attn_norm", "post_attention_norm"};
  names.sinks = "attn_sinks.weight";
  for (LayerConfig& layer : gguf.config.layers) layer.attention().sinks = true;
  RETURN_IF_ERROR(ReadGgufExperts(kGptOssExperts, gguf));
  names.experts.stack_biases = {"ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_down_exps.bias"};
  return ReadGgufWindows({.period = 2, .size = 128}, gguf);
}

}  // namespace

const Family kGptOss = {.type = "gpt_oss",
                        .class_prefix = "GptOss",
                        .read = ReadGptOss,
                        .gguf_architecture = "gpt-oss",
                        .read_gguf = ReadGptOssGguf};

}  // namespace sardine::model
