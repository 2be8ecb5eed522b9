#include "engine/model/families/common/llama_like.h"

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr auto kOnlyInSomeDecoders = std::to_array<UnsupportedSetting>({
    {"rope_interleaved", "false"},
    {"use_bidirectional_attention", "false"},
    {"attention_chunk_size", ""},
    {"dual_chunk_attention_config", ""},
    {"clip_qkv", ""},
    {"logit_scale", "1"},
    {"logits_scaling", "1"},
    {"attention_multiplier", ""},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"partial_rotary_factor", "1"},
    {"no_rope_layers", ""},
    {"attn_logit_softcapping", ""},
    {"final_logit_softcapping", ""},
    {"query_pre_attn_scalar", ""},
    {"num_experts", "0"},
    {"num_local_experts", "0"},
});

absl::Status ReadGroupedHeads(const Json& json, const LlamaLike& family, int hidden,
                              AttentionConfig& attention) {
  const Json kv_heads = json["num_key_value_heads"];
  const bool one_each = json.Has("num_key_value_heads") || family.kv_heads == 0;
  ASSIGN_OR_RETURN(attention.kv_heads,
                   kv_heads.IntOr(one_each ? attention.heads : family.kv_heads, 1, kMaxCount));
  if (attention.heads % attention.kv_heads != 0) {
    return Invalid(kv_heads.Where(), " (", attention.kv_heads,
                   ") must divide num_attention_heads (", attention.heads, ")");
  }
  const int usual = family.head_dim != 0 ? family.head_dim : hidden / attention.heads;
  ASSIGN_OR_RETURN(attention.head_dim, json[family.head_dim_key].IntOr(usual, 2, kMaxCount));
  if (attention.head_dim < 2 || attention.head_dim > kMaxCount || attention.head_dim % 2 != 0) {
    return Invalid(json[family.head_dim_key].Where(), " must be even and from 2 to ", kMaxCount,
                   ", not ", attention.head_dim);
  }
  attention.scale = UsualScale(attention.head_dim);
  return absl::OkStatus();
}

absl::Status ReadBiases(const Json& json, Bias rule, AttentionConfig& attention, DenseConfig& mlp) {
  ASSIGN_OR_RETURN(const bool in_attention, json["attention_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(const bool in_mlp, json["mlp_bias"].BoolOr(false));
  const bool by_config = rule == Bias::kAttentionByConfig || rule == Bias::kAllByConfig;
  attention.output_bias = by_config && in_attention;
  attention.qkv_bias = attention.output_bias || rule == Bias::kQkvAlways;
  mlp.bias = rule == Bias::kAllByConfig && in_mlp;
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadLlamaLike(const Json& json, const LlamaLike& family, ModelConfig& config) {
  for (const UnsupportedSetting& setting : kOnlyInSomeDecoders) {
    if (std::ranges::count(family.own_keys, setting.key) > 0) continue;
    RETURN_IF_ERROR(RefuseSettings(json, {&setting, 1}));
  }
  const auto size = [&](std::string_view key, int64_t fallback, int64_t max) {
    return fallback > 0 ? json[key].IntOr(fallback, 1, max) : json[key].Int(1, max);
  };
  const LlamaLike::Sizes& sizes = family.sizes;
  AttentionConfig attention = {.qk_norm = family.qk_norm};
  DenseConfig mlp;
  ASSIGN_OR_RETURN(config.vocabulary, size("vocab_size", sizes.vocabulary, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, size("hidden_size", sizes.hidden, kMaxWidth));
  ASSIGN_OR_RETURN(mlp.intermediate, size("intermediate_size", sizes.intermediate, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers, size("num_hidden_layers", sizes.layers, kMaxCount));
  ASSIGN_OR_RETURN(attention.heads, size("num_attention_heads", sizes.heads, kMaxCount));
  RETURN_IF_ERROR(ReadGroupedHeads(json, family, config.hidden, attention));
  RETURN_IF_ERROR(ReadBiases(json, family.bias, attention, mlp));
  ASSIGN_OR_RETURN(mlp.activation, ReadActivation(json[family.activation_key], family.activation));
  config.layers.assign(layers, {attention, mlp});

  RETURN_IF_ERROR(AddRope(json, family, family.rope, config));
  config.context = config.ropes[0].context;
  ASSIGN_OR_RETURN(config.tied_head, json["tie_word_embeddings"].BoolOr(family.tied));
  ASSIGN_OR_RETURN(config.norms.epsilon, ReadEpsilon(json[family.epsilon_key], family.epsilon));
  return absl::OkStatus();
}

void RemoveRope(ModelConfig& config) {
  config.ropes.clear();
  for (LayerConfig& layer : config.layers) layer.attention().rope = -1;
}

absl::Status AddRope(const Json& json, const LlamaLike& family, const RopeKeys& keys,
                     ModelConfig& config) {
  ASSIGN_OR_RETURN(const int64_t max_positions,
                   json["max_position_embeddings"].IntOr(family.max_positions, 2, kMaxPositions));
  const RopeSizes sizes = {config.layers[0].attention().head_dim, max_positions};
  ASSIGN_OR_RETURN(config.ropes.emplace_back(), ReadRope(json, keys, sizes, config.warnings));
  return absl::OkStatus();
}

}  // namespace sardine::model
