#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen3Moe(const Json& json, ModelConfig& config) {
  const LlamaLike family = {
      .own_keys = {"num_experts", "num_local_experts"}, .kv_heads = 4, .qk_norm = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  const WindowRule windows = {.when = WindowRule::When::kBySwitch, .ignores_layer_types = true};
  RETURN_IF_ERROR(ReadWindows(json, windows, config));
  ExpertsConfig experts = {.count = 128, .intermediate = 768, .routing = {.chosen = 8}};
  ASSIGN_OR_RETURN(experts.routing.renormalize, json["norm_topk_prob"].BoolOr(false));
  return ReadQwenExperts(json, experts, config);
}

// The format has no key for norm_topk_prob, which every published model of the family sets.
absl::Status ReadQwen3MoeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = true}, gguf));
  return ReadGgufExperts({.routing = {.renormalize = true}}, gguf);
}

}  // namespace

const Family kQwen3Moe = {.type = "qwen3_moe",
                          .class_prefix = "Qwen3Moe",
                          .read = ReadQwen3Moe,
                          .gguf_architecture = "qwen3moe",
                          .read_gguf = ReadQwen3MoeGguf};

}  // namespace sardine::model
