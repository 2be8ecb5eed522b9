// LFM2, with a short convolution in most layers, and its mixture of experts.
#include "base/integers.h"
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/hybrid.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

constexpr kernels::Routing kLfm2Routing = {
    .chosen = 4, .renormalize = true, .sigmoid = true, .epsilon = 1e-6F};

absl::StatusOr<std::vector<bool>> ReadConvolutionLayers(const Json& json, size_t layers) {
  if (const Json types = json["layer_types"]; !types.IsNull()) {
    return ReadRecurrentLayers(types, layers, {{"conv"}});
  }
  const Json attending = json["full_attn_idxs"];
  std::vector<bool> recurrent(layers, !attending.IsNull());
  RETURN_IF_ERROR(attending.ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t layer, entry.Int(0, std::ssize(recurrent) - 1));
    recurrent[layer] = false;
    return absl::OkStatus();
  }));
  return recurrent;
}

absl::Status ReadLfm2Layers(const Json& json, LlamaLike family, ModelConfig& config) {
  config.names = {
      .final_norm = "embedding_norm",
      .norms = {"operator_norm", "ffn_norm"},
      .q_norm = "self_attn.q_layernorm",
      .k_norm = "self_attn.k_layernorm",
      .output = "self_attn.out_proj",
      .up = {"feed_forward.w1", "feed_forward.w3"},
      .down = "feed_forward.w2",
      .experts = {.router = "feed_forward.gate",
                  .routing_bias = "feed_forward.expert_bias",
                  .each = "feed_forward.experts.",
                  .parts = {"w1", "w3", "w2"},
                  .stacks = {"feed_forward.experts.gate_up_proj", "",
                             "feed_forward.experts.down_proj"}},
      .recurrent = {
          .inputs = {"conv.in_proj"}, .convolution = "conv.conv", .output = "conv.out_proj"}};
  family.kv_heads = 8;
  family.max_positions = 128000;
  family.rope.default_theta = 1e6;
  family.epsilon = 1e-5;
  family.epsilon_key = "norm_eps";
  family.bias = Bias::kNever;
  family.qk_norm = true;
  family.activation_key = "";
  family.tied = true;
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  ASSIGN_OR_RETURN(config.tied_head, json["tie_embedding"].BoolOr(config.tied_head));
  ShortConvolutionConfig mixer;
  ASSIGN_OR_RETURN(mixer.taps, json["conv_L_cache"].IntOr(3, 2, kernels::kMaxTaps));
  ASSIGN_OR_RETURN(mixer.bias, json["conv_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(const std::vector<bool> recurrent,
                   ReadConvolutionLayers(json, config.layers.size()));
  return UseRecurrentLayers(json, recurrent, mixer, config);
}

// Unless that is turned off, two thirds of the size given, times a factor, and rounded up.
absl::StatusOr<int64_t> ReadLfm2Intermediate(const Json& json, int64_t given) {
  ASSIGN_OR_RETURN(int64_t size, json["block_ff_dim"].IntOr(given, 1, kMaxWidth));
  ASSIGN_OR_RETURN(const bool adjusts, json["block_auto_adjust_ff_dim"].BoolOr(true));
  if (!adjusts) return size;
  size = 2 * size / 3;
  const Json multiplier = json["block_ffn_dim_multiplier"];
  if (!multiplier.IsNull() || !json.Has("block_ffn_dim_multiplier")) {
    RETURN_IF_ERROR(ReadMultiplier(multiplier).status());
    const double scaled = multiplier.NumberOr(1).value_or(1) * static_cast<double>(size);
    ASSIGN_OR_RETURN(const int64_t unit, json["block_multiple_of"].IntOr(256, 1, kMaxWidth));
    size = RoundUp(static_cast<int64_t>(scaled), unit);
  }
  if (size >= 1 && size <= kMaxWidth) return size;
  return Invalid(json["block_ff_dim"].Where(), " gives an MLP of ", size,
                 ", which must be from 1 to ", kMaxWidth);
}

absl::Status ReadLfm2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLfm2Layers(json, {.sizes = {.intermediate = 12288}}, config));
  DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  ASSIGN_OR_RETURN(mlp.intermediate, ReadLfm2Intermediate(json, mlp.intermediate));
  for (LayerConfig& layer : config.layers) layer.feed_forward = mlp;
  return absl::OkStatus();
}

absl::Status ReadLfm2Moe(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLfm2Layers(json, {.own_keys = {"num_experts"}}, config));
  ExpertsConfig experts = {.count = 32, .routing = kLfm2Routing};
  RETURN_IF_ERROR(ReadExpertCounts(json, "num_experts", experts));
  ASSIGN_OR_RETURN(experts.intermediate, json["moe_intermediate_size"].IntOr(1792, 1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.routing.renormalize, json["norm_topk_prob"].BoolOr(true));
  ASSIGN_OR_RETURN(experts.routing.scale, ReadMultiplier(json["routed_scaling_factor"]));
  ASSIGN_OR_RETURN(experts.routing_bias, json["use_expert_bias"].BoolOr(true));
  ASSIGN_OR_RETURN(const size_t dense, json["num_dense_layers"].IntOr(2, 0, kMaxCount));
  for (size_t i = dense; experts.count > 0 && i < config.layers.size(); ++i) {
    config.layers[i].feed_forward = experts;
  }
  return absl::OkStatus();
}

absl::Status ReadLfm2Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = true}, gguf));
  ModelConfig& config = gguf.config;
  config.names.final_norm = "token_embd_norm";
  config.names.recurrent = {.inputs = {"shortconv.in_proj"},
                            .convolution = "shortconv.conv",
                            .output = "shortconv.out_proj"};
  ShortConvolutionConfig mixer = {.bias = gguf.AnyLayerHas("shortconv.conv.bias")};
  ASSIGN_OR_RETURN(mixer.taps, gguf.keys["shortconv.l_cache"].Int(2, kernels::kMaxTaps));
  for (size_t i = 0; i < config.layers.size(); ++i) {
    if (gguf.LayerHas(i, "shortconv.conv.weight")) config.layers[i].mixer = mixer;
  }
  return absl::OkStatus();
}

absl::Status ReadLfm2MoeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadLfm2Gguf(gguf));
  return ReadGgufExperts({.routing = kLfm2Routing}, gguf);
}

}  // namespace

const Family kLfm2 = {.type = "lfm2",
                      .class_prefix = "Lfm2",
                      .read = ReadLfm2,
                      .gguf_architecture = "lfm2",
                      .read_gguf = ReadLfm2Gguf};
const Family kLfm2Moe = {.type = "lfm2_moe",
                         .class_prefix = "Lfm2Moe",
                         .read = ReadLfm2Moe,
                         .gguf_architecture = "lfm2moe",
                         .read_gguf = ReadLfm2MoeGguf};

}  // namespace sardine::model
