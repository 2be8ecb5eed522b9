#include "engine/model/families/common/expert_keys.h"

#include "engine/model/config_values.h"

namespace sardine::model {
namespace {

// For a family in which the count cannot be 0.
absl::Status ReadSomeExperts(const Json& json, std::string_view count_key, ExpertsConfig& experts) {
  RETURN_IF_ERROR(Either(json, "num_local_experts", count_key).IntOr(1, 1, kMaxCount).status());
  return ReadExpertCounts(json, count_key, experts);
}

absl::Status ReadExpertGroups(const Json& groups, const Json& chosen, ExpertsConfig& experts) {
  kernels::Routing& routing = experts.routing;
  ASSIGN_OR_RETURN(routing.groups, groups.IntOr(routing.groups, 1, kernels::kMaxExpertGroups));
  ASSIGN_OR_RETURN(
      routing.chosen_groups,
      chosen.IntOr(std::min(routing.chosen_groups, routing.groups), 1, routing.groups));
  const int size = experts.count / routing.groups;
  if (experts.count % routing.groups != 0 || (routing.groups > 1 && size < 2)) {
    return Invalid(groups.Where(), " (", routing.groups, ") must cut the ", experts.count,
                   " experts into equal groups of at least 2");
  }
  if (routing.chosen <= routing.chosen_groups * size) return absl::OkStatus();
  return Invalid(chosen.Where(), " (", routing.chosen_groups, ") leaves fewer than the ",
                 routing.chosen, " experts that a token goes through");
}

absl::Status ReadGgufRouting(GgufKeys& keys, ExpertsConfig& experts) {
  kernels::Routing& routing = experts.routing;
  ASSIGN_OR_RETURN(routing.chosen, keys["expert_used_count"].Int(1, experts.count));
  ASSIGN_OR_RETURN(routing.renormalize, keys["expert_weights_norm"].BoolOr(routing.renormalize));
  const int64_t function = routing.sigmoid ? 2 : 1;  // By GGUF's numbers.
  RETURN_IF_ERROR(keys["expert_gating_func"].IntOr(function, function, function).status());
  ASSIGN_OR_RETURN(routing.scale, ReadMultiplier(keys["expert_weights_scale"]));
  return ReadExpertGroups(keys["expert_group_count"], keys["expert_group_used_count"], experts);
}

}  // namespace

absl::Status ReadExpertCounts(const Json& json, std::string_view count_key,
                              ExpertsConfig& experts) {
  ASSIGN_OR_RETURN(experts.count,
                   Either(json, "num_local_experts", count_key).IntOr(experts.count, 0, kMaxCount));
  if (experts.count == 0) return absl::OkStatus();
  const Json chosen = json["num_experts_per_tok"];
  ASSIGN_OR_RETURN(experts.routing.chosen, chosen.IntOr(experts.routing.chosen, 1, kMaxCount));
  if (experts.routing.chosen <= experts.count) return absl::OkStatus();
  return Invalid(chosen.Where(), " is ", experts.routing.chosen, ", and there are only ",
                 experts.count, " experts");
}

absl::Status ReadDeepSeekRouter(const Json& json, ExpertsConfig& experts) {
  RETURN_IF_ERROR(ReadSomeExperts(json, "n_routed_experts", experts));
  kernels::Routing& routing = experts.routing;
  RETURN_IF_ERROR(ReadExpertGroups(json["n_group"], json["topk_group"], experts));
  ASSIGN_OR_RETURN(routing.renormalize, json["norm_topk_prob"].BoolOr(routing.renormalize));
  if (const Json scale = json["routed_scaling_factor"]; !scale.IsNull()) {
    ASSIGN_OR_RETURN(routing.scale, ReadMultiplier(scale));
  }
  return absl::OkStatus();
}

absl::Status ReadDeepSeekExperts(const Json& json, ExpertsConfig experts, int dense_layers,
                                 ModelConfig& config) {
  const DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  experts.activation = mlp.activation;
  experts.routing_bias = experts.routing.sigmoid;
  RETURN_IF_ERROR(ReadDeepSeekRouter(json, experts));
  ASSIGN_OR_RETURN(experts.intermediate,
                   json["moe_intermediate_size"].IntOr(experts.intermediate, 1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.shared, json["n_shared_experts"].IntOr(
                                       experts.shared, 1, kMaxWidth / experts.intermediate));
  experts.shared *= experts.intermediate;
  config.names.experts.shared_up = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"};
  config.names.experts.shared_down = "mlp.shared_experts.down_proj";
  ASSIGN_OR_RETURN(const size_t dense,
                   json["first_k_dense_replace"].IntOr(dense_layers, 0, kMaxCount));
  for (size_t i = dense; i < config.layers.size(); ++i) config.layers[i].feed_forward = experts;
  return absl::OkStatus();
}

absl::Status ReadExpertsOfEveryLayer(const Json& json, ExpertsConfig experts, ModelConfig& config) {
  RETURN_IF_ERROR(ReadSomeExperts(json, "num_experts", experts));
  experts.intermediate = std::get<DenseConfig>(config.layers[0].feed_forward).intermediate;
  for (LayerConfig& layer : config.layers) layer.feed_forward = experts;
  return absl::OkStatus();
}

absl::Status ReadMixtralExperts(const Json& json, ExpertsConfig experts, ModelConfig& config) {
  config.names.experts = {.router = "block_sparse_moe.gate",
                          .routing_bias = "block_sparse_moe.e_score_correction_bias",
                          .each = "block_sparse_moe.experts.",
                          .parts = {"w1", "w3", "w2"}};
  experts.activation = std::get<DenseConfig>(config.layers[0].feed_forward).activation;
  return ReadExpertsOfEveryLayer(json, experts, config);
}

absl::Status ReadQwenExperts(const Json& json, ExpertsConfig experts, ModelConfig& config) {
  const DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  experts.activation = mlp.activation;
  RETURN_IF_ERROR(ReadExpertCounts(json, "num_experts", experts));
  if (experts.count == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(experts.intermediate,
                   json["moe_intermediate_size"].IntOr(experts.intermediate, 1, kMaxWidth));
  if (experts.shared > 0) {
    ASSIGN_OR_RETURN(experts.shared,
                     json["shared_expert_intermediate_size"].IntOr(experts.shared, 1, kMaxWidth));
  }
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

absl::Status ReadGgufExperts(ExpertsConfig experts, GgufModel& gguf) {
  GgufKeys& keys = gguf.keys;
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(experts.count, keys["expert_count"].Int(1, kMaxCount));
  RETURN_IF_ERROR(ReadGgufRouting(keys, experts));
  const int dense = std::get<DenseConfig>(config.layers[0].feed_forward).intermediate;
  ASSIGN_OR_RETURN(experts.intermediate,
                   keys["expert_feed_forward_length"].IntOr(dense, 1, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t shared,
                   keys["expert_shared_count"].IntOr(0, 0, kMaxWidth / experts.intermediate));
  const Json shared_width = keys["expert_shared_feed_forward_length"];
  ASSIGN_OR_RETURN(experts.shared, shared_width.IntOr(shared * experts.intermediate, 0, kMaxWidth));
  keys.Skip("leading_dense_block_count");  // The tensors say the same.
  ASSIGN_OR_RETURN(experts.latent, keys["moe_latent_size"].IntOr(0, 0, kMaxWidth));
  experts.routing_bias = experts.routing.sigmoid && gguf.AnyLayerHas("exp_probs_b.bias");
  experts.bias = gguf.AnyLayerHas("ffn_down_shexp.bias");

  ExpertNames& names = config.names.experts;
  if (!experts.gated) {
    names.stacks = {"ffn_up_exps.weight", "", "ffn_down_exps.weight"};
    names.shared_up = {"ffn_up_shexp"};
  } else if (gguf.AnyLayerHas("ffn_gate_up_exps.weight")) {
    names.stacks = {"ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"};
  }
  for (size_t i = 0; i < config.layers.size(); ++i) {
    if (!gguf.LayerHas(i, "ffn_down.weight")) config.layers[i].feed_forward = experts;
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
