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

}  // namespace

const Family kGranite = {"granite", "Granite", ReadGranite};

}  // namespace sardine::model
