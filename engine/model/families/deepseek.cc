// DeepSeek V2 and V3, and the models that took their latent attention: GLM-4.7-Flash and Kimi K2.
#include "base/portable_math.h"
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr LatentConfig kDeepSeekLatent = {
    .rank = 512, .query_rank = 1536, .key_dim = 128, .value_dim = 128};

absl::Status UseLatents(const Json& rank, const LatentConfig& latent, float gain,
                        ModelConfig& config) {
  if (latent.rank % 2 != 0) return Invalid(rank.Where(), " must be even, not ", latent.rank);
  const int rotated = 2 * static_cast<int>(config.ropes[0].frequencies.size());
  for (LayerConfig& layer : config.layers) {
    AttentionConfig& attention = layer.attention();
    attention.kv_heads = 1;
    attention.head_dim = rotated + latent.rank;
    attention.scale = UsualScale(rotated + latent.key_dim) * gain;
    attention.latent = latent;
  }
  return absl::OkStatus();
}

absl::Status ReadLatentLayers(const Json& json, LlamaLike family, LatentConfig latent,
                              ModelConfig& config) {
  family.own_keys = {"num_local_experts", "num_experts"};
  family.head_dim = 64;
  family.head_dim_key = "qk_rope_head_dim";
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RETURN_IF_ERROR(ReadWindows(json, {.when = WindowRule::When::kNever}, config));
  const std::string heads = Cat(config.layers[0].attention().heads);
  const std::string rotated = Cat(config.layers[0].attention().head_dim);
  RETURN_IF_ERROR(RefuseSettings(json, {{{"num_key_value_heads", heads},
                                         {"head_dim", rotated},
                                         {"moe_layer_freq", "1"},
                                         {"mlp_bias", "false"}}}));
  ASSIGN_OR_RETURN(latent.rank, json["kv_lora_rank"].IntOr(latent.rank, 2, kMaxCount));
  if (json.Has("q_lora_rank")) {
    ASSIGN_OR_RETURN(latent.query_rank, json["q_lora_rank"].IntOr(0, 1, kMaxWidth));
  }
  ASSIGN_OR_RETURN(latent.key_dim, json["qk_nope_head_dim"].IntOr(latent.key_dim, 1, kMaxCount));
  ASSIGN_OR_RETURN(latent.value_dim, json["v_head_dim"].IntOr(latent.value_dim, 1, kMaxCount));
  ASSIGN_OR_RETURN(latent.pairs_neighbours,
                   json["rope_interleave"].BoolOr(!json.Has("rope_interleave")));
  const float gain = config.ropes[0].latent_gain;
  if (!(gain >= 1e-6F && gain <= 1e6F)) {
    return Invalid(json.Where(), ": mscale_all_dim multiplies the scale of attention by ", gain);
  }
  return UseLatents(json["kv_lora_rank"], latent, gain, config);
}

absl::Status ReadDeepSeekV2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLatentLayers(json, {.max_positions = 2048}, kDeepSeekLatent, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"scoring_func", R"("softmax")"},
                                         {"norm_topk_prob", "false"},
                                         {"rope_interleave", "true"}}}));
  ASSIGN_OR_RETURN(const std::string method, json["topk_method"].StringOr("greedy"));
  if (method != "group_limited_greedy") {
    RETURN_IF_ERROR(RefuseSettings(json, {{{"topk_method", R"("greedy")"}}}));
  }
  RETURN_IF_ERROR(json["num_experts_per_tok"].Int(1, kMaxCount).status());
  const ExpertsConfig defaults = {.count = 64, .intermediate = 1407, .shared = 2};
  RETURN_IF_ERROR(ReadDeepSeekExperts(json, defaults, /*dense_layers=*/0, config));
  for (LayerConfig& layer : config.layers) {
    auto* experts = std::get_if<ExpertsConfig>(&layer.feed_forward);
    if (experts == nullptr || method != "greedy") continue;
    experts->routing.groups = experts->routing.chosen_groups = 1;
  }
  return absl::OkStatus();
}

constexpr auto kSigmoidRouter = std::to_array<UnsupportedSetting>(
    {{"scoring_func", R"("sigmoid")"}, {"topk_method", R"("noaux_tc")"}});

absl::Status ReadDeepSeekV3(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLatentLayers(json, {.max_positions = 4096}, kDeepSeekLatent, config));
  RETURN_IF_ERROR(RefuseSettings(json, kSigmoidRouter));
  ExpertsConfig experts = {
      .count = 256, .intermediate = 2048, .routing = kDeepSeekRouting, .shared = 1};
  experts.routing.groups = 8;
  experts.routing.chosen_groups = 4;
  experts.routing.scale = 2.5F;
  return ReadDeepSeekExperts(json, experts, /*dense_layers=*/3, config);
}

absl::Status ReadKimiK25(const Json& json, ModelConfig& config) {
  config.names.other_layers = "blocks.";  // As transformers saves them.
  return ReadWrapped<ReadDeepSeekV3, /*Tied=*/true>(json, config);
}

absl::Status ReadGlm4MoeLite(const Json& json, ModelConfig& config) {
  const LatentConfig latent = {.rank = 512, .query_rank = 768, .key_dim = 192, .value_dim = 256};
  RETURN_IF_ERROR(
      ReadLatentLayers(json, {.max_positions = 202752, .epsilon = 1e-5}, latent, config));
  RETURN_IF_ERROR(RefuseSettings(json, kSigmoidRouter));
  ExpertsConfig experts = {
      .count = 64, .intermediate = 1536, .routing = kDeepSeekRouting, .shared = 1};
  experts.routing.chosen = 4;
  experts.routing.scale = 1.8F;
  // transformers goes by the list alone, which by default has one dense layer.
  const Json types = json["mlp_layer_types"];
  std::vector<std::string> listed;
  RETURN_IF_ERROR(types.ForEach([&](const Json& type) -> absl::Status {
    ASSIGN_OR_RETURN(listed.emplace_back(), type.String());
    return absl::OkStatus();
  }));
  const auto dense = static_cast<int>(types.IsNull() ? 1 : std::ranges::count(listed, "dense"));
  std::vector<std::string> wanted(dense, "dense");
  wanted.resize(config.layers.size(), "sparse");
  if (!types.IsNull() && listed != wanted) {
    return Unsupported(types.Where(), " must list each layer, the dense ones before the sparse");
  }
  const std::string count = Cat(dense);
  RETURN_IF_ERROR(RefuseSettings(json, {{{"first_k_dense_replace", count}}}));
  return ReadDeepSeekExperts(json, experts, dense, config);
}

// Older files have one tensor for keys and values, and give a head's own sizes in the usual keys.
absl::Status ReadDeepSeekGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.latent = true}, gguf));
  GgufKeys& keys = gguf.keys;
  ModelConfig& config = gguf.config;
  LatentNames& names = config.names.latent;
  names = {
      {"attn_q_a", "attn_q_a_norm"}, {"attn_kv_a_mqa", "attn_kv_a_norm"}, "attn_q_b", "attn_kv_b"};
  const bool split = gguf.LayerHas(0, "attn_k_b.weight");
  if (split) names.by_head = {"attn_k_b.weight", "attn_v_b.weight"};
  for (size_t i = 0; split && i < config.layers.size(); ++i) {
    gguf.tensors.Skip(Cat("blk.", i, ".attn_kv_b."));  // Some have both.
  }
  Rope& rope = config.ropes[0];
  const int rotated = 2 * static_cast<int>(rope.frequencies.size());
  const Json rank = keys["attention.kv_lora_rank"];
  LatentConfig latent;
  ASSIGN_OR_RETURN(latent.rank, rank.Int(2, kMaxCount));
  ASSIGN_OR_RETURN(latent.query_rank, keys["attention.q_lora_rank"].IntOr(0, 0, kMaxWidth));
  const auto size = [&](std::string_view key) {
    const Json usual = keys[key];
    const Json own = keys[Cat(key, "_mla")];
    return own.IsNull() ? usual : own;
  };
  ASSIGN_OR_RETURN(latent.key_dim, size("attention.key_length").Int(rotated + 1, kMaxCount));
  latent.key_dim -= rotated;
  ASSIGN_OR_RETURN(latent.value_dim, size("attention.value_length").Int(1, kMaxCount));

  // It is a tenth of mscale_all_dim. The file has no mscale, which in these models is the same.
  ASSIGN_OR_RETURN(const double weight, keys["rope.scaling.yarn_log_multiplier"].NumberOr(0));
  float gain = 1;
  if (weight != 0 && rope.type == "yarn") {
    ASSIGN_OR_RETURN(const double factor, ReadMultiplier(keys["rope.scaling.factor"]));
    gain = static_cast<float>(1 + std::min(weight, 1e3) * PortableLog(std::max(factor, 1.0)));
    rope.scale = 1;
  }
  RETURN_IF_ERROR(UseLatents(rank, latent, gain * gain, config));
  const bool sigmoid = gguf.AnyLayerHas("exp_probs_b.bias");
  return ReadGgufExperts({.routing = {.sigmoid = sigmoid, .epsilon = sigmoid ? 1e-20F : 0}}, gguf);
}

constexpr Family LatentFamily(std::string_view type, std::string_view class_prefix,
                              absl::Status (*read)(const Json&, ModelConfig&)) noexcept {
  return {.type = type, .class_prefix = class_prefix, .read = read, .ignores_auto_map = true};
}

}  // namespace

const Family kDeepSeekV2 = {.type = "deepseek_v2",
                            .class_prefix = "DeepseekV2",
                            .read = ReadDeepSeekV2,
                            .ignores_auto_map = true,
                            .gguf_architecture = "deepseek2",
                            .read_gguf = ReadDeepSeekGguf};
const Family kDeepSeekV3 = LatentFamily("deepseek_v3", "DeepseekV3", ReadDeepSeekV3);
const Family kGlm4MoeLite = LatentFamily("glm4_moe_lite", "Glm4MoeLite", ReadGlm4MoeLite);
const Family kKimiK2 = LatentFamily("kimi_k2", "DeepseekV3", ReadDeepSeekV3);
const Family kKimiK25 = LatentFamily("kimi_k25", "K25", ReadKimiK25);

}  // namespace sardine::model
