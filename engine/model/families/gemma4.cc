// Gemma 4. Full layers have larger heads than sliding ones, and the small models' last layers read
// the keys and values of earlier ones.
#include <cmath>

#include "absl/strings/numbers.h"
#include "engine/model/config_values.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr int kFullRope = 0;
constexpr int kSlidingRope = 1;

bool IsFull(const LayerConfig& layer) { return layer.attention().rope == kFullRope; }

// Each of the two may be null.
absl::Status ReadOwnHeads(const Json& head_dim, const Json& kv_heads, AttentionConfig& attention) {
  ASSIGN_OR_RETURN(attention.head_dim, head_dim.IntOr(attention.head_dim, 2, kMaxCount));
  ASSIGN_OR_RETURN(attention.kv_heads, kv_heads.IntOr(attention.kv_heads, 1, kMaxCount));
  if (attention.head_dim % 2 != 0) return Invalid(head_dim.Where(), " must be even");
  if (attention.heads % attention.kv_heads == 0) return absl::OkStatus();
  return Invalid(kv_heads.Where(), " must divide the ", attention.heads, " heads");
}

absl::Status ReadLayerSizes(const Json& json, bool values_are_keys, ModelConfig& config) {
  if (!json.Has("per_layer_config")) {
    const Json kv_heads = values_are_keys ? json["num_global_key_value_heads"] : Json();
    for (LayerConfig& layer : config.layers) {
      if (!IsFull(layer)) continue;
      layer.attention().head_dim = 512;
      RETURN_IF_ERROR(ReadOwnHeads(json["global_head_dim"], kv_heads, layer.attention()));
    }
    return absl::OkStatus();
  }
  return json["per_layer_config"].ForEachMember([&](const std::string& key, const Json& own) {
    size_t layer = 0;
    if (!absl::SimpleAtoi(key, &layer) || layer >= config.layers.size()) {
      return Invalid(own.Where(), ": there is no such layer");
    }
    RETURN_IF_ERROR(own.ForEachMember([](const std::string& name, const Json& value) {
      if (name == "head_dim" || name == "num_key_value_heads") return absl::OkStatus();
      return Unsupported(value.Where(), " is not supported");
    }));
    return ReadOwnHeads(own["head_dim"], own["num_key_value_heads"],
                        config.layers[layer].attention());
  });
}

// What both formats have in common, once the layers have their sizes and the model its rotations.
absl::Status CompleteGemma4(const Json& shared_layers, const Json& input_width,
                            ModelConfig& config) {
  config.norms.place = NormPlace::kAround;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden));
  const auto layers = static_cast<int>(config.layers.size());
  ASSIGN_OR_RETURN(const int shared, shared_layers.IntOr(0, 0, layers - 1));
  ASSIGN_OR_RETURN(const int width, input_width.IntOr(256, 0, kMaxCount));
  std::array<int, 2> last_owner = {-1, -1};  // By rotation.
  for (int i = 0; i < layers; ++i) {
    LayerConfig& layer = config.layers[i];
    AttentionConfig& attention = layer.attention();
    attention.scale = 1;
    attention.qk_norm = attention.value_norm = layer.scaled = true;
    layer.input = {width, i, std::get<DenseConfig>(layer.feed_forward).activation};
    if (attention.head_dim != 2 * std::ssize(config.ropes[attention.rope].frequencies)) {
      return Unsupported(shared_layers.Where(), ": layers of one type must have one head size");
    }
    int& owner = last_owner[attention.rope];
    if (i < layers - shared) {
      owner = i;
    } else if (owner >= 0 && config.layers[owner].attention().kv_heads == attention.kv_heads) {
      attention.keys_from = owner;
    } else {
      return Invalid(shared_layers.Where(), " leaves layer ", i, " no earlier one like it");
    }
  }
  return absl::OkStatus();
}

// `experts` has the routed ones' sizes.
ExpertsConfig BesideMlp(ExpertsConfig experts, const DenseConfig& mlp) {
  experts.routing.renormalize = experts.beside_mlp = true;
  experts.activation = mlp.activation;
  experts.shared = mlp.intermediate;
  return experts;
}

absl::Status ReadGemma4FeedForwards(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const bool doubles, json["use_double_wide_mlp"].BoolOr(false));
  ASSIGN_OR_RETURN(const bool mixes, json["enable_moe_block"].BoolOr(false));
  ExpertsConfig experts;
  if (mixes) {
    ASSIGN_OR_RETURN(experts.count, json["num_experts"].Int(1, kMaxCount));
    ASSIGN_OR_RETURN(experts.routing.chosen, json["top_k_experts"].Int(1, experts.count));
    ASSIGN_OR_RETURN(experts.intermediate, json["moe_intermediate_size"].Int(1, kMaxWidth));
  }
  for (LayerConfig& layer : config.layers) {
    DenseConfig mlp = std::get<DenseConfig>(layer.feed_forward);
    if (doubles && layer.borrows_keys()) mlp.intermediate *= 2;
    layer.feed_forward = mlp;
    if (mixes) layer.feed_forward = BesideMlp(experts, mlp);
  }
  config.names.experts = {.router = "router.proj",
                          .each = "experts.",
                          .stacks = {"experts.gate_up_proj", "", "experts.down_proj"},
                          .shared_up = config.names.up,
                          .shared_down = config.names.down,
                          .norms = {"post_feedforward_layernorm_1", "pre_feedforward_layernorm_2",
                                    "post_feedforward_layernorm_2"},
                          .router_scale = "router.scale",
                          .scales = "router.per_expert_scale"};
  return absl::OkStatus();
}

// With no rope_parameters, only a quarter of a full layer's pairs turn.
absl::Status ReadGemma4Ropes(const Json& json, ModelConfig& config) {
  const auto sliding = std::ranges::find_if_not(config.layers, IsFull);
  const RopeSizes full = {config.layers.back().attention().head_dim, config.context};
  const RopeSizes local = {sliding == config.layers.end() ? 2 : sliding->attention().head_dim,
                           config.context};
  config.ropes.resize(2);
  ASSIGN_OR_RETURN(
      config.ropes[kFullRope],
      ReadRope(json, {"full_attention", "", 1e6, /*scaled=*/false}, full, config.warnings));
  ASSIGN_OR_RETURN(
      config.ropes[kSlidingRope],
      ReadRope(json, {"sliding_attention", "", 1e4, /*scaled=*/false}, local, config.warnings));
  if (json["rope_parameters"].IsNull()) {
    std::ranges::fill(std::span(config.ropes[kFullRope].frequencies).subspan(full.head_dim / 8), 0);
  }
  return absl::OkStatus();
}

absl::Status ReadGemma4Text(const Json& json, ModelConfig& config) {
  const LlamaLike family = {
      .own_keys = {"final_logit_softcapping", "num_experts", "use_bidirectional_attention"},
      .kv_heads = 4,
      .head_dim = 256,
      .max_positions = 131072,
      .rope = {.layer_type = "sliding_attention", .scaled = false},
      .activation_key = "hidden_activation",
      .activation = "gelu_pytorch_tanh",
      .tied = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  config.warnings.clear();  // The rotations are read again, at their own sizes.
  RETURN_IF_ERROR(RefuseSettings(
      json, {{{"use_bidirectional_attention", R"("vision")"}, {"rope_scaling", ""}}}));
  config.names.norms = {"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm",
                        "post_feedforward_layernorm"};
  ASSIGN_OR_RETURN(config.logit_softcap, ReadPositive(json["final_logit_softcapping"], 0));
  const WindowRule windows = {.when = WindowRule::When::kUnlessNull,
                              .size = 512,
                              .slides = [](int layer) { return (layer + 1) % 6 != 0; },
                              .rope = kSlidingRope};
  RETURN_IF_ERROR(ReadWindows(json, windows, config));
  AttentionConfig& last = config.layers.back().attention();  // It is always full.
  last.mask = kernels::Band::Causal();
  last.rope = kFullRope;
  ASSIGN_OR_RETURN(const bool values_are_keys, json["attention_k_eq_v"].BoolOr(false));
  const bool opens = json["use_bidirectional_attention"].IsString();
  config.inset_token =
      static_cast<int32_t>(json["pad_token_id"].IntOr(0, 0, config.vocabulary - 1).value_or(0));
  for (LayerConfig& layer : config.layers) {
    layer.attention().values_are_keys = values_are_keys && IsFull(layer);
    layer.attention().opens = opens && !IsFull(layer);
  }
  RETURN_IF_ERROR(ReadLayerSizes(json, values_are_keys, config));
  RETURN_IF_ERROR(ReadGemma4Ropes(json, config));
  RETURN_IF_ERROR(
      CompleteGemma4(json["num_kv_shared_layers"], json["hidden_size_per_layer_input"], config));
  if (config.layers[0].input.width > 0) {
    const std::string vocabulary = Cat(config.vocabulary);
    RETURN_IF_ERROR(RefuseSettings(json, {{{"vocab_size_per_layer_input", vocabulary}}}));
  }
  return ReadGemma4FeedForwards(json, config);
}

absl::Status ReadGemma4GgufExperts(GgufModel& gguf) {
  ExpertsConfig experts;
  ASSIGN_OR_RETURN(experts.count, gguf.keys["expert_count"].Int(1, kMaxCount));
  ASSIGN_OR_RETURN(experts.routing.chosen, gguf.keys["expert_used_count"].Int(1, experts.count));
  ASSIGN_OR_RETURN(experts.intermediate, gguf.keys["expert_feed_forward_length"].Int(1, kMaxWidth));
  for (LayerConfig& layer : gguf.config.layers) {
    layer.feed_forward = BesideMlp(experts, std::get<DenseConfig>(layer.feed_forward));
  }
  ExpertNames& names = gguf.config.names.experts;
  if (gguf.AnyLayerHas("ffn_gate_up_exps.weight")) {
    names.stacks = {"ffn_gate_up_exps.weight", "", "ffn_down_exps.weight"};
  }
  names.shared_up = gguf.config.names.up;
  names.shared_down = gguf.config.names.down;
  names.norms = {"post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2"};
  names.router_scale = "ffn_gate_inp.scale";
  names.scales = "ffn_down_exps.scale";
  return absl::OkStatus();
}

absl::Status ReadGemma4Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(
      ReadGgufLike({.activation = kernels::Activation::kGeluTanh, .layers_differ = true}, gguf));
  GgufKeys& keys = gguf.keys;
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(config.logit_softcap, ReadPositive(keys["final_logit_softcapping"], 0));
  const Json own_size = keys["attention.key_length_swa"];
  ASSIGN_OR_RETURN(const int size, own_size.Int(2, kMaxCount));
  for (const char* same : {"attention.value_length_swa", "rope.dimension_count_swa"}) {
    RETURN_IF_ERROR(keys[same].IntOr(size, size, size).status());
  }
  RETURN_IF_ERROR(ReadGgufWindows({.period = 6, .own_rope = true, .head_dim = size}, gguf));
  ASSIGN_OR_RETURN(const std::vector<Json> kv_heads, gguf.ByLayer("attention.head_count_kv"));
  ASSIGN_OR_RETURN(const std::vector<Json> widths, gguf.ByLayer("feed_forward_length"));
  for (size_t i = 0; i < config.layers.size(); ++i) {
    LayerConfig& layer = config.layers[i];
    RETURN_IF_ERROR(
        ReadOwnHeads(IsFull(layer) ? Json() : own_size, kv_heads[i], layer.attention()));
    ASSIGN_OR_RETURN(std::get<DenseConfig>(layer.feed_forward).intermediate,
                     widths[i].Int(1, kMaxWidth));
    layer.attention().values_are_keys =
        !gguf.LayerHas(i, "attn_v.weight") && gguf.LayerHas(i, "attn_k.weight");
  }
  RETURN_IF_ERROR(CompleteGemma4(keys["attention.shared_kv_layers"],
                                 keys["embedding_length_per_layer_input"], config));
  TensorNames& names = config.names;
  names.norms = {"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"};
  names.layer_scale = "layer_output_scale.weight";
  names.inputs = {"per_layer_token_embd",
                  "per_layer_model_proj",
                  "per_layer_proj_norm",
                  "inp_gate",
                  "proj",
                  "post_norm"};
  if (gguf.AnyLayerHas("ffn_gate_inp.weight")) return ReadGemma4GgufExperts(gguf);
  keys.Skip("expert_");
  return absl::OkStatus();
}

}  // namespace

const Family kGemma4Text = {.type = "gemma4_text",
                            .class_prefix = "Gemma4",
                            .read = ReadGemma4Text,
                            .layers_differ = true,
                            .gguf_architecture = "gemma4",
                            .read_gguf = ReadGemma4Gguf};
const Family kGemma4 = {"gemma4", "Gemma4",
                        ReadWrapped<ReadGemma4Text, /*Tied=*/true, /*LayersDiffer=*/true>};

}  // namespace sardine::model
