#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadMixtral(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"num_experts", "num_local_experts"},
                            .kv_heads = 8,
                            .max_positions = 131072,
                            .rope = {.default_theta = 1e6},
                            .epsilon = 1e-5,
                            .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RETURN_IF_ERROR(ReadMixtralExperts(
      json, {.count = 8, .routing = {.chosen = 2, .renormalize = true}}, config));
  const WindowRule windows = {
      .when = WindowRule::When::kUnlessNull, .size = 0, .ignores_layer_types = true};
  return ReadWindows(json, windows, config);
}

}  // namespace

const Family kMixtral = {"mixtral", "Mixtral", ReadMixtral};

}  // namespace sardine::model
