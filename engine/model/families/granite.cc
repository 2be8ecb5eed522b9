// Llama with four multipliers.
#include "engine/model/config_values.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadGranite(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"embedding_multiplier", "attention_multiplier",
                                         "residual_multiplier", "logits_scaling"},
                            .max_positions = 2048,
                            .bias = Bias::kAllByConfig};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  ASSIGN_OR_RETURN(config.embedding_scale, ReadMultiplier(json["embedding_multiplier"]));
  ASSIGN_OR_RETURN(config.residual_multiplier, ReadMultiplier(json["residual_multiplier"]));
  ASSIGN_OR_RETURN(config.logit_divisor, ReadMultiplier(json["logits_scaling"]));
  // It is the whole scale, in place of the head size's.
  ASSIGN_OR_RETURN(const float scale, ReadMultiplier(json["attention_multiplier"]));
  for (LayerConfig& layer : config.layers) layer.attention.scale = scale;
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

absl::Status ReadGraniteGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(config.embedding_scale, ReadMultiplier(gguf.keys["embedding_scale"]));
  ASSIGN_OR_RETURN(config.residual_multiplier, ReadMultiplier(gguf.keys["residual_scale"]));
  ASSIGN_OR_RETURN(config.logit_divisor, ReadMultiplier(gguf.keys["logit_scale"]));
  ASSIGN_OR_RETURN(const float scale,
                   ReadPositive(gguf.keys["attention.scale"], config.layers[0].attention.scale));
  for (LayerConfig& layer : config.layers) layer.attention.scale = scale;
  // In this family's files, that key is the switch for RoPE.
  ASSIGN_OR_RETURN(const bool rotates, gguf.keys["rope.scaling.finetuned"].BoolOr(true));
  return ReadGgufUnrotatedLayers(rotates ? 0 : 1, gguf);
}

}  // namespace

const Family kGranite = {.type = "granite",
                         .class_prefix = "Granite",
                         .read = ReadGranite,
                         .gguf_architecture = "granite",
                         .read_gguf = ReadGraniteGguf};

}  // namespace sardine::model
