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
    layer.attention.scale = static_cast<float>(1 / std::sqrt(scalar));
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
