#include "engine/model/config_values.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen3Experts(const Json& json, ModelConfig& config) {
  const DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  ExpertsConfig experts = {.activation = mlp.activation};
  const Json count = json[json.Has("num_local_experts") ? "num_local_experts" : "num_experts"];
  ASSIGN_OR_RETURN(experts.count, count.IntOr(128, 0, kMaxCount));
  if (experts.count == 0) return absl::OkStatus();
  const Json chosen = json["num_experts_per_tok"];
  ASSIGN_OR_RETURN(experts.chosen, chosen.IntOr(8, 1, kMaxCount));
  if (experts.chosen > experts.count) {
    return Invalid(chosen.Where(), " is ", experts.chosen, ", and there are only ", experts.count,
                   " experts");
  }
  ASSIGN_OR_RETURN(experts.intermediate, json["moe_intermediate_size"].IntOr(768, 1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.renormalize, json["norm_topk_prob"].BoolOr(false));
  ASSIGN_OR_RETURN(const int64_t period, json["decoder_sparse_step"].IntOr(1, 1, kMaxCount));
  for (int64_t i = period - 1; i < std::ssize(config.layers); i += period) {
    config.layers[i].feed_forward = experts;
  }
  return json["mlp_only_layers"].ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t layer, entry.Int(0, std::ssize(config.layers) - 1));
    config.layers[layer].feed_forward = mlp;
    return absl::OkStatus();
  });
}

absl::Status ReadQwen3Moe(const Json& json, ModelConfig& config) {
  const LlamaLike family = {
      .own_keys = {"num_experts", "num_local_experts"}, .kv_heads = 4, .qk_norm = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  const WindowRule windows = {.when = WindowRule::When::kBySwitch, .ignores_layer_types = true};
  RETURN_IF_ERROR(ReadWindows(json, windows, config));
  return ReadQwen3Experts(json, config);
}

// The format has no key for norm_topk_prob, which every published model of the family sets.
absl::Status ReadQwen3MoeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = true}, gguf));
  ExpertsConfig experts = {.activation = kernels::Activation::kSilu};
  ASSIGN_OR_RETURN(experts.count, gguf.keys["expert_count"].Int(1, kMaxCount));
  ASSIGN_OR_RETURN(experts.chosen, gguf.keys["expert_used_count"].Int(1, experts.count));
  ASSIGN_OR_RETURN(experts.intermediate, gguf.keys["expert_feed_forward_length"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.renormalize, gguf.keys["expert_weights_norm"].BoolOr(true));
  gguf.config.names.up = {"ffn_gate", "ffn_up"};
  for (size_t i = 0; i < gguf.config.layers.size(); ++i) {
    if (gguf.tensors.Has(Cat("blk.", i, ".ffn_down.weight"))) continue;
    gguf.config.layers[i].feed_forward = experts;
  }
  return absl::OkStatus();
}

}  // namespace

const Family kQwen3Moe = {.type = "qwen3_moe",
                          .class_prefix = "Qwen3Moe",
                          .read = ReadQwen3Moe,
                          .gguf_architecture = "qwen3moe",
                          .read_gguf = ReadQwen3MoeGguf};

}  // namespace sardine::model
