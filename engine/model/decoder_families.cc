#include <cmath>
#include <utility>

#include "engine/model/config_values.h"
#include "engine/model/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

enum class Bias { kNever, kQkvAlways, kAttentionByConfig, kAllByConfig };
enum class Window { kNever, kUnlessNull, kBySwitch };

// What a family does where its config is silent. A 0 stands for "derived from the other sizes", or
// for "none".
struct Defaults {
  std::string_view type;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 32768;
  double theta = 10000;
  double epsilon = 1e-6;
  Bias bias = Bias::kAttentionByConfig;
  Window window = Window::kBySwitch;
  int window_size = 4096;
  int first_sliding = 0;
  int period = 0;             // The last of every so many layers does not slide.
  bool layers_alike = false;  // Whether all slide or none, whatever `layer_types` says.
  bool qk_norm = false;
  bool tied = false;
};

constexpr auto kDefaults = std::to_array<Defaults>({
    {.type = "llama", .max_positions = 2048, .bias = Bias::kAllByConfig, .window = Window::kNever},
    {.type = "mistral",
     .kv_heads = 8,
     .max_positions = 131072,
     .bias = Bias::kNever,
     .window = Window::kUnlessNull},
    {.type = "qwen2", .kv_heads = 32, .bias = Bias::kQkvAlways, .first_sliding = 28},
    {.type = "qwen3", .kv_heads = 32, .head_dim = 128, .first_sliding = 28, .qk_norm = true},
    {.type = "qwen3_moe", .kv_heads = 4, .layers_alike = true, .qk_norm = true},
    {.type = "smollm3",
     .kv_heads = 4,
     .theta = 2e6,
     .bias = Bias::kAllByConfig,
     .window_size = 0,
     .tied = true},
    {.type = "phi3",
     .max_positions = 4096,
     .epsilon = 1e-5,
     .bias = Bias::kNever,
     .window = Window::kUnlessNull,
     .window_size = 0,
     .layers_alike = true},
    {.type = "gemma2",
     .kv_heads = 4,
     .head_dim = 256,
     .max_positions = 8192,
     .window = Window::kUnlessNull,
     .period = 2,
     .tied = true},
    {.type = "gemma3_text",
     .kv_heads = 4,
     .head_dim = 256,
     .max_positions = 131072,
     .theta = 1e6,
     .window = Window::kUnlessNull,
     .period = 6,
     .qk_norm = true,
     .tied = true},
});

constexpr auto kNotInADecoder = std::to_array<UnsupportedSetting>({
    {"rope_interleaved", "false"},
    {"use_bidirectional_attention", "false"},
    {"attention_chunk_size", ""},
    {"dual_chunk_attention_config", ""},
    {"clip_qkv", ""},
    {"logit_scale", "1"},
    {"logits_scaling", "1"},
    {"attention_multiplier", ""},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
});

// Refused in any family whose type does not start with `owner`.
struct OwnedSetting {
  std::string_view owner;
  UnsupportedSetting setting;
};

constexpr auto kOwned = std::to_array<OwnedSetting>({
    {"phi3", {"partial_rotary_factor", "1"}},
    {"smollm3", {"no_rope_layers", ""}},
    {"gemma2", {"attn_logit_softcapping", ""}},
    {"gemma", {"final_logit_softcapping", ""}},
    {"gemma", {"query_pre_attn_scalar", ""}},
    {"qwen3_moe", {"num_experts", "0"}},
    {"qwen3_moe", {"num_local_experts", "0"}},
});

absl::Status ReadSizes(const Json& json, const Defaults& family, ModelConfig& config) {
  // Gemma 3's larger checkpoints leave out the sizes that have transformers' defaults.
  const auto size = [&](std::string_view key, int64_t in_gemma3, int64_t max) {
    return config.family == "gemma3" ? json[key].IntOr(in_gemma3, 1, max) : json[key].Int(1, max);
  };
  ASSIGN_OR_RETURN(config.vocabulary, size("vocab_size", 262208, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, size("hidden_size", 2304, kMaxWidth));
  ASSIGN_OR_RETURN(config.intermediate, size("intermediate_size", 9216, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers, size("num_hidden_layers", 26, kMaxCount));
  config.layers.resize(layers);
  ASSIGN_OR_RETURN(config.heads, size("num_attention_heads", 8, kMaxCount));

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

absl::Status ReadBiases(const Json& json, const Defaults& family, ModelConfig& config) {
  ASSIGN_OR_RETURN(const bool attention, json["attention_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(const bool mlp, json["mlp_bias"].BoolOr(false));
  const bool by_config =
      family.bias == Bias::kAttentionByConfig || family.bias == Bias::kAllByConfig;
  config.output_bias = by_config && attention;
  config.qkv_bias = config.output_bias || family.bias == Bias::kQkvAlways;
  config.mlp_bias = family.bias == Bias::kAllByConfig && mlp;
  return absl::OkStatus();
}

// SmolLM3's layers without rotation. Despite its name, the list has 1 for a layer that rotates.
absl::Status ReadUnrotatedLayers(const Json& json, ModelConfig& config) {
  const Json list = json["no_rope_layers"];
  ASSIGN_OR_RETURN(const int64_t period, json["no_rope_layer_interval"].IntOr(4, 1, kMaxCount));
  std::vector<int64_t> rotates;
  RETURN_IF_ERROR(list.ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(rotates.emplace_back(), entry.Int(0, 1));
    return absl::OkStatus();
  }));
  if (!list.IsNull() && rotates.size() < config.layers.size()) {
    return Invalid(list.Where(), " has ", list.size(), " entries for ", config.layers.size(),
                   " layers");
  }
  for (size_t i = 0; i < config.layers.size(); ++i) {
    if (list.IsNull() ? (i + 1) % period == 0 : rotates[i] == 0) config.layers[i].rope = -1;
  }
  return absl::OkStatus();
}

// 0 for none.
absl::StatusOr<int64_t> ReadWindow(const Json& json, const Defaults& family) {
  ASSIGN_OR_RETURN(const bool on,
                   json["use_sliding_window"].BoolOr(family.window != Window::kBySwitch));
  // SmolLM3's switch only picks the layers, where no list does.
  const bool listed = family.type == "smollm3" && !json["layer_types"].IsNull();
  if (!on && !listed && family.window != Window::kUnlessNull) return 0;
  if (family.window == Window::kNever) {
    RETURN_IF_ERROR(RefuseSettings(json, {{{"sliding_window", ""}}}));
    return 0;
  }
  if (!json.Has("sliding_window")) return family.window_size;
  return json["sliding_window"].IntOr(0, 1, kMaxPositions);
}

absl::StatusOr<std::vector<bool>> ReadSlidingLayers(const Json& json, const Defaults& family,
                                                    bool windowed, ModelConfig& config) {
  const size_t layers = config.layers.size();
  const std::string where = Cat("in a ", family.type, " model");
  if (const Json types = json["layer_types"]; !types.IsNull()) {
    ASSIGN_OR_RETURN(std::vector<bool> listed, ReadLayerTypes(types, layers));
    if (!family.layers_alike) return listed;
    if (windowed && std::ranges::count(listed, false) > 0) {
      config.warnings.push_back(NoEffect(types, where));
    }
  }
  int64_t period = family.period;
  if (const Json pattern = json["sliding_window_pattern"]; family.type == "gemma3_text") {
    ASSIGN_OR_RETURN(period, pattern.IntOr(period, 1, kMaxCount));
  } else if (windowed && !pattern.IsNull()) {
    config.warnings.push_back(NoEffect(pattern, where));
  }
  size_t first = 0;
  if (family.first_sliding > 0) {
    ASSIGN_OR_RETURN(first,
                     json["max_window_layers"].IntOr(family.first_sliding, 0, kMaxPositions));
  }
  std::vector<bool> sliding(layers);
  for (size_t i = 0; i < layers; ++i) {
    sliding[i] = period > 0 ? (i + 1) % period != 0 : i >= first;
    if (family.type == "smollm3") sliding[i] = config.layers[i].rope < 0;
  }
  return sliding;
}

// Masks and rotations.
absl::Status ReadPositions(const Json& json, const Defaults& family, ModelConfig& config) {
  ASSIGN_OR_RETURN(const int64_t max_positions,
                   json["max_position_embeddings"].IntOr(family.max_positions, 2, kMaxPositions));
  const bool two_ropes = family.type == "gemma3_text";
  RopeKeys keys = {.layer_type = two_ropes ? "full_attention" : "",
                   .default_theta = family.theta,
                   .phi3 = family.type == "phi3"};
  const RopeSizes sizes = {config.head_dim, max_positions};
  ASSIGN_OR_RETURN(config.ropes.emplace_back(), ReadRope(json, keys, sizes, config.warnings));
  config.context = config.ropes[0].context;
  if (two_ropes) {
    keys = {.layer_type = "sliding_attention", .theta = "rope_local_base_freq", .scaled = false};
    ASSIGN_OR_RETURN(config.ropes.emplace_back(), ReadRope(json, keys, sizes, config.warnings));
  }
  if (family.type == "smollm3") RETURN_IF_ERROR(ReadUnrotatedLayers(json, config));

  ASSIGN_OR_RETURN(const int64_t window, ReadWindow(json, family));
  ASSIGN_OR_RETURN(const std::vector<bool> sliding,
                   ReadSlidingLayers(json, family, window > 0, config));
  for (size_t i = 0; i < sliding.size(); ++i) {
    if (!sliding[i]) continue;
    if (window > 0)
      config.layers[i].mask = kernels::Band::SlidingWindow(static_cast<int32_t>(window));
    if (two_ropes) config.layers[i].rope = 1;
  }
  return absl::OkStatus();
}

absl::Status ReadGemma(const Json& json, ModelConfig& config) {
  config.norm_place = NormPlace::kAround;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden));
  ASSIGN_OR_RETURN(config.activation,
                   ReadActivation(json["hidden_activation"], "gelu_pytorch_tanh"));
  ASSIGN_OR_RETURN(const double scalar, ReadPositive(json["query_pre_attn_scalar"], 256));
  config.attention_scale = static_cast<float>(1 / std::sqrt(scalar));
  const auto cap = [&](std::string_view key, double in_gemma2) {
    return ReadPositive(json[key], config.family == "gemma2" && !json.Has(key) ? in_gemma2 : 0);
  };
  ASSIGN_OR_RETURN(config.attention_softcap, cap("attn_logit_softcapping", 50));
  ASSIGN_OR_RETURN(config.logit_softcap, cap("final_logit_softcapping", 30));
  if (config.family == "gemma3" && std::exchange(config.logit_softcap, 0) != 0) {
    config.warnings.push_back(NoEffect(json["final_logit_softcapping"], "in a gemma3 model"));
  }
  return absl::OkStatus();
}

absl::Status ReadExperts(const Json& json, ModelConfig& config) {
  const Json count = json[json.Has("num_local_experts") ? "num_local_experts" : "num_experts"];
  ASSIGN_OR_RETURN(config.experts, count.IntOr(128, 0, kMaxCount));
  if (config.experts == 0) return absl::OkStatus();
  const Json chosen = json["num_experts_per_tok"];
  ASSIGN_OR_RETURN(config.chosen_experts, chosen.IntOr(8, 1, kMaxCount));
  if (config.chosen_experts > config.experts) {
    return Invalid(chosen.Where(), " is ", config.chosen_experts, ", and there are only ",
                   config.experts, " experts");
  }
  ASSIGN_OR_RETURN(config.expert_intermediate,
                   json["moe_intermediate_size"].IntOr(768, 1, kMaxWidth));
  ASSIGN_OR_RETURN(config.renormalize_experts, json["norm_topk_prob"].BoolOr(false));
  ASSIGN_OR_RETURN(const int64_t period, json["decoder_sparse_step"].IntOr(1, 1, kMaxCount));
  for (size_t i = 0; i < config.layers.size(); ++i)
    config.layers[i].experts = (i + 1) % period == 0;
  return json["mlp_only_layers"].ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t layer, entry.Int(0, std::ssize(config.layers) - 1));
    config.layers[layer].experts = false;
    return absl::OkStatus();
  });
}

float UsualScale(int head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

}  // namespace

absl::Status ReadLlamaLike(const Json& json, ModelConfig& config) {
  const std::string type = config.family == "gemma3" ? "gemma3_text" : config.family;
  const auto* family = std::ranges::find(kDefaults, type, &Defaults::type);
  SARDINE_CHECK(family != kDefaults.end());
  RETURN_IF_ERROR(RefuseSettings(json, kNotInADecoder));
  for (const auto& [owner, setting] : kOwned) {
    if (!type.starts_with(owner)) RETURN_IF_ERROR(RefuseSettings(json, {&setting, 1}));
  }
  config.qk_norm = family->qk_norm;
  RETURN_IF_ERROR(ReadSizes(json, *family, config));
  RETURN_IF_ERROR(ReadBiases(json, *family, config));
  RETURN_IF_ERROR(ReadPositions(json, *family, config));
  ASSIGN_OR_RETURN(config.tied_head, json["tie_word_embeddings"].BoolOr(family->tied));
  ASSIGN_OR_RETURN(config.epsilon, ReadEpsilon(json["rms_norm_eps"], family->epsilon));
  if (config.naming == Naming::kGemma) return ReadGemma(json, config);
  config.attention_scale = UsualScale(config.head_dim);
  ASSIGN_OR_RETURN(config.activation, ReadActivation(json["hidden_act"], "silu"));
  return type == "qwen3_moe" ? ReadExperts(json, config) : absl::OkStatus();
}

absl::Status ReadGpt2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"scale_attn_by_inverse_layer_idx", "false"}}}));
  // The other families' name for a size wins over GPT-2's own.
  const auto size = [&](std::string_view own, std::string_view usual) {
    return json[json.Has(usual) ? usual : own];
  };
  ASSIGN_OR_RETURN(config.vocabulary, json["vocab_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, size("n_embd", "hidden_size").Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.intermediate, json["n_inner"].IntOr(4 * config.hidden, 1, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers, size("n_layer", "num_hidden_layers").Int(1, kMaxCount));
  config.layers.assign(layers, {.rope = -1});
  RETURN_IF_ERROR(ReadPlainHeads(size("n_head", "num_attention_heads"), config));
  ASSIGN_OR_RETURN(config.positions,
                   size("n_positions", "max_position_embeddings").IntOr(1024, 2, kMaxWidth));
  config.context = config.positions;
  ASSIGN_OR_RETURN(config.epsilon, ReadEpsilon(json["layer_norm_epsilon"], 1e-5));
  ASSIGN_OR_RETURN(config.activation, ReadActivation(json["activation_function"], "gelu_new"));
  ASSIGN_OR_RETURN(const bool scaled, json["scale_attn_weights"].BoolOr(true));
  config.attention_scale = scaled ? UsualScale(config.head_dim) : 1;
  ASSIGN_OR_RETURN(config.tied_head, json["tie_word_embeddings"].BoolOr(true));
  config.centered_norm = config.norm_bias = true;
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.gated = false;
  return absl::OkStatus();
}

}  // namespace sardine::model
