#include "engine/model/families/common/gemma_like.h"

#include <cmath>

#include "engine/model/config_values.h"

namespace sardine::model {

absl::Status ReadGemmaLike(const Json& json, LlamaLike family, ModelConfig& config) {
  family.own_keys.insert(family.own_keys.end(),
                         {"final_logit_softcapping", "query_pre_attn_scalar"});
  family.kv_heads = 4;
  family.head_dim = 256;
  family.activation_key = "hidden_activation";
  family.activation = "gelu_pytorch_tanh";
  family.tied = true;
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  config.names.norms[2] = "pre_feedforward_layernorm";
  config.names.norms[3] = "post_feedforward_layernorm";
  config.norms.place = NormPlace::kAround;
  config.norms.adds_one = true;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden));
  ASSIGN_OR_RETURN(const double scalar, ReadPositive(json["query_pre_attn_scalar"], 256));
  for (LayerConfig& layer : config.layers) {
    layer.attention().scale = static_cast<float>(1 / std::sqrt(scalar));
  }
  return absl::OkStatus();
}

// Its norms have had their 1 added.
absl::Status ReadGemmaLikeGguf(bool qk_norm, int layers_of_27b, GgufModel& gguf) {
  RETURN_IF_ERROR(
      ReadGgufLike({.qk_norm = qk_norm, .activation = kernels::Activation::kGeluTanh}, gguf));
  ModelConfig& config = gguf.config;
  config.names.norms = {"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"};
  config.norms.place = NormPlace::kAround;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden));
  const AttentionConfig& first = config.layers[0].attention();
  const bool largest = std::ssize(config.layers) == layers_of_27b;
  const int scalar = largest ? std::max(1, config.hidden / first.heads) : first.head_dim;
  ASSIGN_OR_RETURN(const float scale,
                   ReadPositive(gguf.keys["attention.scale"], 1 / std::sqrt(scalar)));
  for (LayerConfig& layer : config.layers) layer.attention().scale = scale;
  return absl::OkStatus();
}

}  // namespace sardine::model
