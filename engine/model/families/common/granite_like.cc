#include "engine/model/families/common/granite_like.h"

#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"

namespace sardine::model {

absl::Status ReadGraniteLike(const Json& json, LlamaLike family, ModelConfig& config) {
  family.own_keys.insert(family.own_keys.end(), {"embedding_multiplier", "attention_multiplier",
                                                 "residual_multiplier", "logits_scaling"});
  family.max_positions = 2048;
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  ASSIGN_OR_RETURN(config.embedding_scale, ReadMultiplier(json["embedding_multiplier"]));
  ASSIGN_OR_RETURN(config.residual_multiplier, ReadMultiplier(json["residual_multiplier"]));
  ASSIGN_OR_RETURN(config.logit_divisor, ReadMultiplier(json["logits_scaling"]));
  // It is the whole scale, in place of the head size's.
  ASSIGN_OR_RETURN(const float scale, ReadMultiplier(json["attention_multiplier"]));
  for (LayerConfig& layer : config.layers) layer.attention().scale = scale;
  return absl::OkStatus();
}

absl::Status ReadGraniteLikeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(config.embedding_scale, ReadMultiplier(gguf.keys["embedding_scale"]));
  ASSIGN_OR_RETURN(config.residual_multiplier, ReadMultiplier(gguf.keys["residual_scale"]));
  ASSIGN_OR_RETURN(config.logit_divisor, ReadMultiplier(gguf.keys["logit_scale"]));
  ASSIGN_OR_RETURN(const float scale,
                   ReadPositive(gguf.keys["attention.scale"], config.layers[0].attention().scale));
  for (LayerConfig& layer : config.layers) layer.attention().scale = scale;
  // In this family's files, that key is the switch for RoPE.
  ASSIGN_OR_RETURN(const bool rotates, gguf.keys["rope.scaling.finetuned"].BoolOr(true));
  RETURN_IF_ERROR(ReadGgufUnrotatedLayers(rotates ? 0 : 1, gguf));
  gguf.keys.Skip("ssm.");  // Granite 4 has these even if no layer is Mamba's.
  if (gguf.AnyLayerHas("ffn_gate_inp.weight")) {
    return ReadGgufExperts({.routing = {.renormalize = true}}, gguf);
  }
  // Granite 4 without experts has only the shared one, as its MLP.
  gguf.keys.Skip("expert_used_count");
  const Json shared = gguf.keys["expert_shared_feed_forward_length"];
  for (LayerConfig& layer : config.layers) {
    int& width = std::get<DenseConfig>(layer.feed_forward).intermediate;
    ASSIGN_OR_RETURN(width, shared.IntOr(width, 1, kMaxWidth));
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
