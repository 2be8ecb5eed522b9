#include "engine/model/config.h"

#include <algorithm>
#include <array>

#include "engine/model/unsupported_settings.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxCount = 1 << 10;  // Of layers, of heads, and of a head's elements.
constexpr int64_t kMaxPositions = 1 << 30;

enum class Bias { kNever, kQkvAlways, kAttentionByConfig, kAllByConfig };
enum class Window { kNever, kUnlessNull, kBySwitch };

// What a family does where its config is silent. A 0 stands for "derived from the other sizes".
struct Family {
  std::string_view type;
  std::string_view architecture;
  int kv_heads;
  int head_dim;
  int max_positions;
  Bias bias;
  Window window;
  bool qk_norm;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "LlamaForCausalLM", 0, 0, 2048, Bias::kAllByConfig, Window::kNever, false},
    {"mistral", "MistralForCausalLM", 8, 0, 131072, Bias::kNever, Window::kUnlessNull, false},
    {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768, Bias::kQkvAlways, Window::kBySwitch, false},
    {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768, Bias::kAttentionByConfig, Window::kBySwitch,
     true},
});

constexpr auto kUnsupported = std::to_array<UnsupportedSetting>({
    {"quantization_config", ""},
    {"compression_config", ""},
    {"auto_map", ""},
    {"per_layer_config", ""},
    {"hidden_act", "\"silu\""},
    {"partial_rotary_factor", "1"},
    {"rope_interleaved", "false"},
    {"no_rope_layers", ""},
    {"is_causal", "true"},
    {"use_bidirectional_attention", "false"},
    {"attention_chunk_size", ""},
    {"dual_chunk_attention_config", ""},
    {"attn_logit_softcapping", ""},
    {"final_logit_softcapping", ""},
    {"query_pre_attn_scalar", ""},
    {"clip_qkv", ""},
    {"logit_scale", "1"},
    {"logits_scaling", "1"},
    {"attention_multiplier", ""},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"num_experts", "0"},
    {"num_local_experts", "0"},
});

absl::StatusOr<const Family*> FindFamily(const Json& config) {
  ASSIGN_OR_RETURN(const std::string type, config["model_type"].String());
  const auto* family = std::find_if(kFamilies.begin(), kFamilies.end(),
                                    [&](const Family& known) { return known.type == type; });
  if (family == kFamilies.end()) {
    return Unsupported(config["model_type"].Where(), " = ", Quote(type),
                       " is not supported; the types are llama, mistral, qwen2 and qwen3");
  }
  RETURN_IF_ERROR(config["architectures"].ForEach([&](const Json& name) {
    if (name.String().value_or("") == family->architecture) return absl::OkStatus();
    return Unsupported(name.Where(), " = ", name.Brief(), " is not supported; a ", family->type,
                       " model must be a ", family->architecture);
  }));
  return family;
}

absl::Status ReadSizes(const Json& json, const Family& family, ModelConfig& config) {
  ASSIGN_OR_RETURN(config.vocabulary, json["vocab_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, json["hidden_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.intermediate, json["intermediate_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.layers, json["num_hidden_layers"].Int(1, kMaxCount));
  ASSIGN_OR_RETURN(config.heads, json["num_attention_heads"].Int(1, kMaxCount));

  const Json kv_heads = json["num_key_value_heads"];
  const bool one_each = json.Has("num_key_value_heads") || family.kv_heads == 0;
  ASSIGN_OR_RETURN(config.kv_heads,
                   kv_heads.IntOr(one_each ? config.heads : family.kv_heads, 1, kMaxCount));
  if (config.heads % config.kv_heads != 0) {
    return Invalid(kv_heads.Where(), " (", config.kv_heads, ") must divide num_attention_heads (",
                   config.heads, ")");
  }
  const int head_dim = family.head_dim != 0 ? family.head_dim : config.hidden / config.heads;
  ASSIGN_OR_RETURN(config.head_dim, json["head_dim"].IntOr(head_dim, 2, kMaxCount));
  if (config.head_dim < 2 || config.head_dim > kMaxCount || config.head_dim % 2 != 0) {
    return Invalid(json["head_dim"].Where(), " must be even and from 2 to ", kMaxCount, ", not ",
                   config.head_dim);
  }
  return absl::OkStatus();
}

absl::Status ReadBiases(const Json& json, const Family& family, ModelConfig& config) {
  ASSIGN_OR_RETURN(const bool attention, json["attention_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(const bool mlp, json["mlp_bias"].BoolOr(false));
  const bool by_config =
      family.bias == Bias::kAttentionByConfig || family.bias == Bias::kAllByConfig;
  config.output_bias = by_config && attention;
  config.qkv_bias = config.output_bias || family.bias == Bias::kQkvAlways;
  config.mlp_bias = family.bias == Bias::kAllByConfig && mlp;
  return absl::OkStatus();
}

// 0 for none.
absl::StatusOr<int64_t> ReadWindow(const Json& json, const Family& family) {
  constexpr int64_t kDefault = 4096;
  ASSIGN_OR_RETURN(const bool on,
                   json["use_sliding_window"].BoolOr(family.window != Window::kBySwitch));
  if (!on && family.window != Window::kUnlessNull) return 0;
  if (family.window == Window::kNever) {
    RETURN_IF_ERROR(RefuseSettings(json, {{{"sliding_window", ""}}}));
    return 0;
  }
  if (!json.Has("sliding_window")) return kDefault;
  return json["sliding_window"].IntOr(0, 1, kMaxPositions);
}

absl::Status ReadSlidingLayers(const Json& json, const Family& family, ModelConfig& config) {
  ASSIGN_OR_RETURN(config.window, ReadWindow(json, family));
  const Json types = json["layer_types"];
  if (!types.IsNull()) {
    RETURN_IF_ERROR(types.ForEach([&](const Json& type) {
      const std::string name = type.String().value_or("");
      config.sliding.push_back(name == "sliding_attention" && config.window > 0);
      if (name == "sliding_attention" || name == "full_attention") return absl::OkStatus();
      return Unsupported(type.Where(), " = ", type.Brief(), " is not supported");
    }));
    if (std::ssize(config.sliding) == config.layers) return absl::OkStatus();
    return Invalid(types.Where(), " has ", types.size(), " entries for ", config.layers, " layers");
  }
  ASSIGN_OR_RETURN(const int64_t period, json["sliding_window_pattern"].IntOr(0, 1, kMaxCount));
  int64_t first = 0;
  if (family.window == Window::kBySwitch) {
    ASSIGN_OR_RETURN(first, json["max_window_layers"].IntOr(28, 0, kMaxPositions));
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    const bool slides = period > 0 ? (layer + 1) % period != 0 : layer >= first;
    config.sliding.push_back(slides && config.window > 0);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json) {
  ASSIGN_OR_RETURN(const Family* family, FindFamily(json));
  RETURN_IF_ERROR(RefuseSettings(json, kUnsupported));
  ModelConfig config = {.family = std::string(family->type), .qk_norm = family->qk_norm};
  RETURN_IF_ERROR(ReadSizes(json, *family, config));
  RETURN_IF_ERROR(ReadBiases(json, *family, config));
  RETURN_IF_ERROR(ReadSlidingLayers(json, *family, config));
  ASSIGN_OR_RETURN(config.tied_head, json["tie_word_embeddings"].BoolOr(false));
  ASSIGN_OR_RETURN(const double epsilon, json["rms_norm_eps"].NumberOr(1e-6));
  if (epsilon < 0 || epsilon > 1) {
    return Invalid(json["rms_norm_eps"].Where(), " must be from 0 to 1, not ", epsilon);
  }
  config.epsilon = static_cast<float>(epsilon);
  ASSIGN_OR_RETURN(const int64_t max_positions,
                   json["max_position_embeddings"].IntOr(family->max_positions, 2, kMaxPositions));
  ASSIGN_OR_RETURN(config.rope, ReadRope(json, config.head_dim, max_positions));
  return config;
}

}  // namespace sardine
