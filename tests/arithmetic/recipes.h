// A tiny config for each family.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/model/families/families.h"
#include "engine/model/vector_config.h"

namespace sardine::golden {

// A key that comes again replaces these.
inline constexpr std::string_view kSizes = R"(
    "vocab_size": 211, "hidden_size": 44, "intermediate_size": 75, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 22,
    "max_position_embeddings": 1200)";

struct Recipe {
  std::string family;
  std::string keys;  // Of config.json.
  int length = 70;
  float gain = 1;
  model::VectorConfig vectors;  // For an encoder.
  int rank = 0;                 // Of the first sequence's adapter, or 0 for none.
  bool picture = false;         // Whether that sequence has one.
};

inline constexpr char kExperts[] =
    R"("num_experts": 19, "num_experts_per_tok": 3, "moe_intermediate_size": 21)";

inline constexpr char kDeltaNet[] = R"(
    "head_dim": 24, "full_attention_interval": 2, "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "linear_key_head_dim": 19, "linear_value_head_dim": 21,
    "shared_expert_intermediate_size": 13)";
inline constexpr char kLatent[] = R"(
    "num_key_value_heads": 2, "head_dim": 6, "qk_rope_head_dim": 6, "qk_nope_head_dim": 11,
    "kv_lora_rank": 18, "q_lora_rank": 13, "v_head_dim": 19, "first_k_dense_replace": 1,
    "n_routed_experts": 21, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3,
    "moe_intermediate_size": 21)";
inline constexpr char kGemma4[] = R"(
    "num_hidden_layers": 3, "sliding_window": 37, "global_head_dim": 42, "attention_k_eq_v": true,
    "layer_types": ["full_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 7, "enable_moe_block": true,
    "top_k_experts": 3, "num_experts": 19, "moe_intermediate_size": 21)";
inline constexpr char kConvolution[] =
    R"("layer_types": ["full_attention", "conv"], "conv_bias": true)";

// What brings out each family's own features. A family that is not here runs with the sizes alone.
inline Recipe RecipeOf(std::string_view family) {
  using Over = model::VectorConfig::Over;
  const Recipe recipes[] = {
      {"llama", R"("attention_bias": true, "mlp_bias": true)"},
      {"mistral", R"("sliding_window": 37)"},
      {"qwen2", R"("use_sliding_window": true, "sliding_window": 37, "max_window_layers": 1,
                   "rope_scaling": {"rope_type": "yarn", "factor": 4})"},
      {"qwen3", R"("num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 10)"},
      {"qwen3_moe", Cat(kExperts, R"(, "norm_topk_prob": true)")},
      {"ministral3", R"("rope_parameters": {"rope_type": "yarn", "factor": 4,
                        "original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.1})"},
      {"gpt_oss", R"("num_local_experts": 5, "sliding_window": 37, "swiglu_limit": 1.5,
                     "rope_scaling": {"rope_type": "yarn", "factor": 4, "truncate": false})"},
      {"olmo3", R"("sliding_window": 37)"},
      {"glm4", R"("head_dim": 20)"},
      {"glm4_moe", R"("head_dim": 20, "n_routed_experts": 19, "moe_intermediate_size": 21)"},
      {"minimax_m2", R"("num_local_experts": 11, "head_dim": 16, "rotary_dim": 6)"},
      {"mixtral", R"("num_local_experts": 5)"},
      {"qwen3_vl_moe", kExperts},
      {"qwen3_next", Cat(kDeltaNet, ",", kExperts)},
      {"qwen3_5", kDeltaNet, 110},
      {"qwen3_5_text", kDeltaNet},
      {"qwen3_5_moe", Cat(kDeltaNet, ",", kExperts)},
      {"qwen3_5_moe_text", Cat(kDeltaNet, ",", kExperts)},
      {"granitemoehybrid", R"("layer_types": ["mamba", "attention"], "mamba_n_heads": 4,
                              "mamba_d_state": 19, "shared_intermediate_size": 13)"},
      {"lfm2", Cat(kConvolution, R"(, "block_multiple_of": 7)")},
      {"lfm2_moe", Cat(kConvolution, R"(, "num_dense_layers": 1, )", kExperts)},
      {"nemotron_h", R"("hybrid_override_pattern": "M*E-", "mamba_num_heads": 18, "n_groups": 2,
                        "mamba_head_dim": 5, "ssm_state_size": 19, "n_routed_experts": 21,
                        "n_group": 3, "topk_group": 2, "moe_intermediate_size": 21,
                        "moe_shared_expert_intermediate_size": 13, "routed_scaling_factor": 2.5)"},
      {"smollm3", R"("no_rope_layer_interval": 2)"},
      {"phi3", R"("head_dim": 12, "partial_rotary_factor": 0.5,
                  "original_max_position_embeddings": 32,
                  "rope_scaling": {"type": "longrope", "short_factor": [1, 1.1, 1.3],
                                   "long_factor": [1.2, 3, 17]})"},
      {"gemma2", R"("sliding_window": 37, "query_pre_attn_scalar": 13,
                    "attn_logit_softcapping": 3, "final_logit_softcapping": 5)"},
      {"gemma3_text", R"("sliding_window": 37, "sliding_window_pattern": 2,
                         "final_logit_softcapping": 30)"},
      {"gemma3", R"("sliding_window": 37, "sliding_window_pattern": 2,
                    "rope_scaling": {"rope_type": "linear", "factor": 8})"},
      {"granite", R"("embedding_multiplier": 12, "residual_multiplier": 0.22,
                     "attention_multiplier": 0.15, "logits_scaling": 0.7)"},
      {"gemma4_text", kGemma4},
      {"gemma4",
       R"("sliding_window": 37, "global_head_dim": 42, "hidden_size_per_layer_input": 0)"},
      {"deepseek_v2", Cat(kLatent, R"(, "topk_method": "group_limited_greedy")")},
      {"deepseek_v3", Cat(kLatent, R"(, "rope_scaling": {"type": "yarn", "factor": 4,
                                                         "mscale": 1, "mscale_all_dim": 1})")},
      {"glm4_moe_lite", kLatent},
      {"kimi_k2", kLatent, 19},
      {"kimi_k25", kLatent, 19},
      {.family = "mpnet", .length = 140, .vectors = {.over = Over::kAll}},
      {.family = "distilbert", .keys = R"("hidden_dim": 75)", .vectors = {.over = Over::kAll}},
      {.family = "nomic_bert", .vectors = {.over = Over::kAll}},
      {"gpt2", R"("n_inner": 75)"},
      {.family = "bert", .vectors = {.over = Over::kAll}},
      {.family = "roberta", .vectors = {.over = Over::kAll, .pooling = kernels::Pooling::kMax}},
      {.family = "xlm-roberta",
       .vectors = {.over = Over::kFirst,
                   .dense = {{"", 29, /*biased=*/true, kernels::Activation::kTanh}}}},
      {.family = "modernbert",
       .keys = R"("local_attention": 22, "global_attn_every_n_layers": 2)",
       .vectors = {.over = Over::kAll}},
  };
  const Recipe* found = std::ranges::find(recipes, family, &Recipe::family);
  return found == std::end(recipes) ? Recipe{std::string(family)} : *found;
}

// Of an encoder.
inline Recipe RerankerOf(const model::Family& family) {
  return {.family = std::string(family.type),
          .keys = Cat(R"("hidden_dim": 75, "num_labels": 1, "architectures": [")",
                      family.class_prefix, R"(ForSequenceClassification"])"),
          .length = 23,
          .vectors = {.over = model::VectorConfig::Over::kFirst}};
}

inline std::vector<const model::Family*> AllFamilies() {
#define SARDINE_ADDRESS_OF(name) &model::name,
  return {SARDINE_FAMILIES(SARDINE_ADDRESS_OF)};
#undef SARDINE_ADDRESS_OF
}

inline absl::StatusOr<model::ModelConfig> ConfigOf(const Recipe& recipe) {
  const std::string keys = Cat(kSizes, recipe.keys.empty() ? "" : ",", recipe.keys);
  ASSIGN_OR_RETURN(const Json json, Json::Parse(Cat(R"({"model_type": ")", recipe.family, R"(",)",
                                                    keys, R"(, "text_config": {)", keys, "}}"),
                                                recipe.family));
  return model::ReadModelConfig(json);
}

}  // namespace sardine::golden
