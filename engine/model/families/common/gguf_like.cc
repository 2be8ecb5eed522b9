#include "engine/model/families/common/gguf_like.h"

#include <array>

#include "base/json_writer.h"
#include "engine/model/config_values.h"
#include "engine/model/rope_config.h"

namespace sardine::model {
namespace {

// Tensors of divisors for RoPE's frequencies: Llama 3's, and LongRoPE's two.
constexpr std::array<std::string_view, 3> kRopeTensors = {"rope_freqs", "rope_factors_short",
                                                          "rope_factors_long"};

absl::Status RefuseUnless(const Json& value, std::string_view neutral) {
  const std::string text = value.IsNumber() ? Cat(value.Number().value_or(0)) : value.Brief();
  if (value.IsNull() || text == neutral) return absl::OkStatus();
  return Unsupported(value.Where(), " = ", value.Brief(), " is not supported");
}

// Where layers differ in kind, a size is listed for each, with 0 for those that lack it. Gives the
// one that the others have, or the first's.
absl::StatusOr<Json> SizeOfSomeLayers(const GgufLike& family, const Json& value) {
  if (!value.IsArray()) return value;
  Json size = value;
  RETURN_IF_ERROR(value.ForEach([&](const Json& entry) {
    if (entry.Brief() == "0") return absl::OkStatus();
    if (size.IsArray()) size = entry;
    if (family.layers_differ || size.Brief() == entry.Brief()) return absl::OkStatus();
    return Unsupported(value.Where(), " = ", value.Brief(), " is not supported: layers differ");
  }));
  return size;
}

// A recurrent layer may have an attn_qkv too.
bool HasFusedQkv(const GgufModel& gguf) {
  return gguf.AnyLayerHas("attn_qkv.weight") && !gguf.AnyLayerHas("attn_q.weight");
}

TensorNames GgufNames(const GgufLike& family, const GgufModel& gguf) {
  TensorNames names = {
      .bases = {},
      .embedding = "token_embd",
      .layers = "blk.",
      .final_norm = "output_norm",
      .head = "output",
      .norms = {"attn_norm", "ffn_norm"},
      .qkv = {"attn_q", "attn_k", "attn_v"},
      .q_norm = "attn_q_norm",
      .k_norm = "attn_k_norm",
      .output = "attn_output",
      .up = {"ffn_up"},
      .down = "ffn_down",
      .experts = {.router = "ffn_gate_inp",
                  .routing_bias = "exp_probs_b.bias",
                  .stacks = {"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
                  .shared_up = {"ffn_gate_shexp", "ffn_up_shexp"},
                  .shared_down = "ffn_down_shexp",
                  .shared_gate = "ffn_gate_inp_shexp",
                  .latent = {"ffn_latent_down", "ffn_latent_up"}},
      .classifier_hidden = "cls",
      .classifier = "cls.output"};
  if (family.learned_positions) names.positions = "position_embd";
  if (HasFusedQkv(gguf)) names.qkv = {"attn_qkv"};
  if (family.gated && gguf.AnyLayerHas("ffn_gate.weight")) names.up = {"ffn_gate", "ffn_up"};
  return names;
}

absl::StatusOr<AttentionConfig> ReadGgufHeads(const GgufLike& family, GgufModel& gguf) {
  GgufKeys& keys = gguf.keys;
  AttentionConfig attention = {.rope = family.learned_positions || !family.rotates ? -1 : 0,
                               .qk_norm = family.qk_norm};
  ASSIGN_OR_RETURN(attention.heads, keys["attention.head_count"].Int(1, kMaxCount));
  ASSIGN_OR_RETURN(const Json kv_heads, SizeOfSomeLayers(family, keys["attention.head_count_kv"]));
  ASSIGN_OR_RETURN(attention.kv_heads, kv_heads.IntOr(attention.heads, 1, kMaxCount));
  if (attention.heads % attention.kv_heads != 0) {
    return Invalid(kv_heads.Where(), " (", attention.kv_heads, ") must divide the ",
                   attention.heads, " heads");
  }
  const Json size = keys["attention.key_length"];
  ASSIGN_OR_RETURN(const int64_t dim,
                   size.IntOr(gguf.config.hidden / attention.heads, 2, kMaxCount));
  if (dim < 2 || dim > kMaxCount || dim % 2 != 0) {
    return Invalid(size.Where(), " must be even and from 2 to ", kMaxCount, ", not ", dim);
  }
  if (!family.latent) RETURN_IF_ERROR(RefuseUnless(keys["attention.value_length"], Cat(dim)));
  attention.head_dim = static_cast<int>(dim);
  attention.scale = UsualScale(attention.head_dim);
  RETURN_IF_ERROR(RefuseUnless(keys["attention.causal"], gguf.config.encoder ? "false" : "true"));
  if (gguf.config.encoder) attention.mask = {kernels::Band::kUnbounded, kernels::Band::kUnbounded};
  attention.qkv_bias = gguf.AnyLayerHas(Cat(gguf.config.names.qkv[0], ".bias"));
  attention.output_bias = gguf.AnyLayerHas("attn_output.bias");
  return attention;
}

// YaRN's settings, as members of transformers' rope_parameters.
absl::Status WriteYarn(const GgufLike& family, GgufKeys& keys, JsonWriter& json) {
  for (const auto& [own, theirs] : {std::pair("rope.scaling.yarn_attn_factor", "attention_factor"),
                                    {"rope.scaling.yarn_beta_fast", "beta_fast"},
                                    {"rope.scaling.yarn_beta_slow", "beta_slow"},
                                    {"rope.scaling.yarn_log_multiplier", "mscale_all_dim"}}) {
    ASSIGN_OR_RETURN(const double value, ReadPositive(keys[own], 0));
    if (value > 0) json.Key(theirs).Number(value);
  }
  ASSIGN_OR_RETURN(const bool truncate,
                   keys["rope.scaling.yarn_truncate"].BoolOr(family.truncates_yarn));
  json.Key("mscale").Int(1);  // It counts only beside mscale_all_dim.
  json.Key("truncate").Raw(truncate ? "true" : "false");
  return RefuseUnless(keys["rope.scaling.yarn_ext_factor"], "1");
}

absl::Status WriteScaling(const GgufLike& family, GgufKeys& keys, int64_t trained,
                          JsonWriter& json) {
  const Json type = keys["rope.scaling.type"];
  ASSIGN_OR_RETURN(const std::string name, type.StringOr("linear"));
  // LongRoPE is all in its tensors.
  if (name != "none" && name != "longrope" && name != "linear" && name != "yarn") {
    return Unsupported(type.Where(), " = ", type.Brief(),
                       " is not supported; the types are none, linear, yarn and longrope");
  }
  const Json newer = keys["rope.scaling.factor"];
  const Json older = keys["rope.scale_linear"];
  const Json given = newer.IsNull() ? older : newer;
  if (name == "none" || name == "longrope" || given.NumberOr(0).value_or(1) == 0) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const double factor, ReadPositive(given));
  json.Key("rope_type").String(name).Key("factor").Number(factor);
  if (name == "linear") return absl::OkStatus();
  json.Key("original_max_position_embeddings").Int(trained);
  return WriteYarn(family, keys, json);
}

// `json` is within the object of parameters.
absl::StatusOr<Rope> RopeOf(JsonWriter& json, double theta, const RopeSizes& sizes,
                            GgufModel& gguf) {
  const std::string parameters = json.Key("rope_theta").Number(theta).EndObject().Take();
  ASSIGN_OR_RETURN(const Json config, Json::Parse(Cat(R"({"rope_parameters": )", parameters, "}"),
                                                  gguf.keys.metadata().Where()));
  return ReadRope(config, {}, sizes, gguf.config.warnings);
}

absl::Status DivideBy(std::string_view module, GgufModel& gguf, std::vector<float>& frequencies) {
  const std::string name = Cat(module, ".weight");
  ASSIGN_OR_RETURN(const std::vector<float> divisors,
                   gguf.tensors.Vector(name, std::ssize(frequencies)));
  for (size_t i = 0; i < divisors.size(); ++i) {
    if (!(divisors[i] >= 1e-6F)) {
      return Invalid(gguf.keys.metadata().Where(), ": tensor ", name, " holds ", divisors[i],
                     ", which is no divisor");
    }
    frequencies[i] /= divisors[i];
  }
  return absl::OkStatus();
}

absl::StatusOr<Rope> ReadGgufRope(const GgufLike& family, int head_dim, GgufModel& gguf) {
  GgufKeys& keys = gguf.keys;
  const int64_t context = gguf.config.context;
  const Json size = keys["rope.dimension_count"];
  ASSIGN_OR_RETURN(const int rotated, size.IntOr(head_dim, 2, head_dim));
  if (rotated % 2 != 0) RETURN_IF_ERROR(RefuseUnless(size, Cat(head_dim)));
  if (family.paired_rope) gguf.config.names.paired = rotated;
  gguf.config.names.paired_by_converter = family.paired_rope;
  ASSIGN_OR_RETURN(const double theta, ReadPositive(keys["rope.freq_base"], 10000));
  ASSIGN_OR_RETURN(const int32_t trained,
                   keys["rope.scaling.original_context_length"].IntOr(context, 1, kMaxPositions));
  RETURN_IF_ERROR(keys["rope.scaling.finetuned"].BoolOr(false).status());  // It is only a remark.
  JsonWriter json;
  RETURN_IF_ERROR(WriteScaling(family, keys, trained, json.BeginObject()));
  ASSIGN_OR_RETURN(Rope rope, RopeOf(json, theta, {rotated, context}, gguf));
  ASSIGN_OR_RETURN(const float gain, ReadMultiplier(keys["rope.scaling.attn_factor"]));
  rope.scale *= gain;
  if (family.scales_queries) {
    RETURN_IF_ERROR(ReadQueryGains(keys["attention.temperature_scale"], trained, rope));
  }

  const auto& [all, for_short, for_long] = kRopeTensors;
  const auto has = [&](std::string_view module) {
    return gguf.tensors.Has(Cat(module, ".weight"));
  };
  if (has(all)) RETURN_IF_ERROR(DivideBy(all, gguf, rope.frequencies));
  if (!has(for_short) && !has(for_long)) return rope;
  rope.type = "longrope";
  rope.short_context = trained;
  rope.long_frequencies = rope.frequencies;
  RETURN_IF_ERROR(DivideBy(for_short, gguf, rope.frequencies));
  RETURN_IF_ERROR(DivideBy(for_long, gguf, rope.long_frequencies));
  return rope;
}

// By GGUF's numbers, where 0 is no pooling and 4 a reranker's.
absl::Status ReadGgufPooling(const GgufLike& family, GgufModel& gguf) {
  using Over = VectorConfig::Over;
  constexpr int64_t kRank = 4;
  ModelConfig& config = gguf.config;
  const Json type = gguf.keys["pooling_type"];
  ASSIGN_OR_RETURN(int64_t pooling, type.IntOr(0, 0, kRank));
  // As llama.cpp does with all embeddings. Its files do not say whether the model does.
  gguf.vectors = {.over = config.encoder ? Over::kAll : Over::kLast,
                  .dimensions = config.hidden,
                  .max_tokens = static_cast<int32_t>(std::min(config.context, kMaxWidth)),
                  .normalize = config.encoder || pooling != 0};
  const Json labels = gguf.keys["classifier.output_labels"];
  const Json own_pooling = gguf.keys["classifier.pooling_type"];
  if (pooling == kRank || gguf.tensors.Has("cls.output.weight")) {
    if (!config.encoder || labels.size() > 1) {
      return Unsupported((config.encoder ? labels : type).Where(),
                         ": a reranker must be an encoder with one label");
    }
    if (!gguf.tensors.Has("cls.weight")) {
      return Unsupported(gguf.keys.metadata().Where(),
                         ": tensor cls.weight is missing. Converting ",
                         "a BERT reranker drops its pooler, so serve its safetensors instead");
    }
    config.head = Head::kClassifier;
    config.classifier.bias = gguf.tensors.Has("cls.bias");
    gguf.vectors.use = VectorConfig::Use::kReranking;
    gguf.vectors.dimensions = 1;
    gguf.vectors.normalize = false;
    gguf.vectors.sigmoid = true;
    ASSIGN_OR_RETURN(pooling, own_pooling.IntOr(family.classifies_mean ? 1 : 2, 1, 3));
  }
  if (pooling > 0)
    gguf.vectors.over = std::array{Over::kAll, Over::kFirst, Over::kLast}[pooling - 1];
  return absl::OkStatus();
}

// From an array with a switch for each layer.
absl::StatusOr<std::vector<bool>> ReadLayerSwitches(const Json& list, size_t layers) {
  std::vector<bool> switches;
  RETURN_IF_ERROR(list.ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(const bool on,
                     entry.IsBool() ? entry.Bool() : absl::StatusOr<bool>(entry.Int(0, 1)));
    switches.push_back(on);
    return absl::OkStatus();
  }));
  if (switches.size() == layers) return switches;
  return Invalid(list.Where(), " has ", list.size(), " entries for ", layers, " layers");
}

}  // namespace

GgufKeys::GgufKeys(Json metadata, std::string_view architecture)
    : metadata_(std::move(metadata)), prefix_(Cat(architecture, ".")) {}

Json GgufKeys::operator[](std::string_view key) {
  return metadata_[*read_.insert(Cat(prefix_, key)).first];
}

void GgufKeys::Skip(std::string_view start) {
  const auto skip = [&, whole = Cat(prefix_, start)](const std::string& key,
                                                     const Json& /*value*/) {
    if (key.starts_with(whole)) read_.insert(key);
    return absl::OkStatus();
  };
  metadata_.ForEachMember(skip).IgnoreError();
}

absl::Status GgufKeys::RefuseUnread() const {
  return metadata_.ForEachMember([&](const std::string& key, const Json& value) {
    if (!key.starts_with(prefix_) || read_.contains(key)) return absl::OkStatus();
    return RefuseUnless(value, value.IsBool() ? "false" : "0");
  });
}

bool GgufModel::LayerHas(size_t layer, std::string_view tensor) const {
  return tensors.Has(Cat("blk.", layer, ".", tensor));
}

bool GgufModel::AnyLayerHas(std::string_view tensor) const {
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    if (LayerHas(layer, tensor)) return true;
  }
  return false;
}

absl::StatusOr<std::vector<Json>> GgufModel::ByLayer(std::string_view key) {
  const Json value = keys[key];
  if (!value.IsArray()) return std::vector<Json>(config.layers.size(), value);
  std::vector<Json> values;
  RETURN_IF_ERROR(value.ForEach([&](const Json& entry) {
    values.push_back(entry);
    return absl::OkStatus();
  }));
  if (values.size() == config.layers.size()) return values;
  return Invalid(value.Where(), " has ", values.size(), " entries for ", config.layers.size(),
                 " layers");
}

absl::Status ReadGgufLike(const GgufLike& family, GgufModel& gguf) {
  GgufKeys& keys = gguf.keys;
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(int64_t layers, keys["block_count"].Int(1, kMaxCount));
  ASSIGN_OR_RETURN(config.draft_layers, keys["nextn_predict_layers"].IntOr(0, 0, layers - 1));
  layers -= config.draft_layers;
  config.layers.resize(layers);
  config.names = GgufNames(family, gguf);
  config.head = config.encoder ? Head::kNone : Head::kLanguage;
  config.tied_head = !gguf.tensors.Has("output.weight");
  const Json tokens = keys.metadata()["tokenizer.ggml.tokens"];
  if (!tokens.IsArray() || tokens.size() == 0 || tokens.size() > kMaxWidth) {
    return Invalid(tokens.Where(), " must be an array of 1 to ", kMaxWidth, " tokens");
  }
  ASSIGN_OR_RETURN(config.vocabulary, keys["vocab_size"].IntOr(std::ssize(tokens), 1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, keys["embedding_length"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.context, keys["context_length"].Int(
                                       2, family.learned_positions ? kMaxWidth : kMaxPositions));
  DenseConfig mlp = {.activation = family.activation,
                     .gated = family.gated,
                     .bias = gguf.AnyLayerHas("ffn_down.bias")};
  ASSIGN_OR_RETURN(const Json width, SizeOfSomeLayers(family, keys["feed_forward_length"]));
  const bool all_experts = width.IsNull() && gguf.AnyLayerHas("ffn_gate_inp.weight");
  ASSIGN_OR_RETURN(mlp.intermediate,
                   (all_experts ? keys["expert_feed_forward_length"] : width).Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(const AttentionConfig attention, ReadGgufHeads(family, gguf));
  config.layers.assign(layers, {attention, mlp});

  // A converter writes whichever it finds a value for, and so may write both.
  const Json for_layer_norm = keys["attention.layer_norm_epsilon"];
  const Json for_rms = keys["attention.layer_norm_rms_epsilon"];
  const bool takes_rms = family.layer_norm ? for_layer_norm.IsNull() && !for_rms.IsNull()
                                           : for_layer_norm.IsNull() || !for_rms.IsNull();
  RETURN_IF_ERROR((takes_rms ? for_rms : for_layer_norm).Number().status());
  ASSIGN_OR_RETURN(config.norms.epsilon, ReadEpsilon(takes_rms ? for_rms : for_layer_norm, 0));
  config.norms.centered = family.layer_norm;
  config.norms.bias = family.layer_norm && (gguf.tensors.Has("output_norm.bias") ||
                                            gguf.tensors.Has("token_embd_norm.bias"));
  if (family.learned_positions) {
    config.positions = static_cast<int>(config.context);
  } else if (!family.rotates) {
    keys.Skip("rope.");
  } else {
    if (family.multimodal) keys.Skip("rope.dimension_sections");
    ASSIGN_OR_RETURN(config.ropes.emplace_back(), ReadGgufRope(family, attention.head_dim, gguf));
    config.context = config.ropes[0].context;
  }
  return ReadGgufPooling(family, gguf);
}

absl::Status ReadGgufWindows(const GgufWindows& rule, GgufModel& gguf) {
  ModelConfig& config = gguf.config;
  ASSIGN_OR_RETURN(const int32_t window,
                   gguf.keys["attention.sliding_window"].IntOr(rule.size, 0, kMaxPositions));
  const Json pattern = gguf.keys["attention.sliding_window_pattern"];
  std::vector<bool> sliding;
  if (pattern.IsArray()) {
    ASSIGN_OR_RETURN(sliding, ReadLayerSwitches(pattern, config.layers.size()));
  } else {
    ASSIGN_OR_RETURN(const int64_t period, pattern.IntOr(rule.period, 0, kMaxCount));
    for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
      sliding.push_back(period == 0 || (rule.full_first ? i : i + 1) % period != 0);
    }
  }
  if (rule.own_rope) {
    ASSIGN_OR_RETURN(const double theta, ReadPositive(gguf.keys["rope.freq_base_swa"], rule.theta));
    const int usual = 2 * static_cast<int>(config.ropes[0].frequencies.size());
    const RopeSizes sizes = {rule.head_dim > 0 ? rule.head_dim / 2 * 2 : usual, config.context};
    JsonWriter json;
    ASSIGN_OR_RETURN(config.ropes.emplace_back(), RopeOf(json.BeginObject(), theta, sizes, gguf));
  }
  for (size_t i = 0; window > 0 && i < sliding.size(); ++i) {
    if (!sliding[i]) continue;
    AttentionConfig& attention = config.layers[i].attention();
    attention.mask = config.encoder ? kernels::Band{window / 2, window / 2}
                                    : kernels::Band::SlidingWindow(window);
    if (rule.own_rope) attention.rope = 1;
  }
  return absl::OkStatus();
}

absl::Status ReadGgufUnrotatedLayers(int period, GgufModel& gguf) {
  std::vector<LayerConfig>& layers = gguf.config.layers;
  const Json pattern = gguf.keys["attention.rope_pattern"];
  std::vector<bool> rotates(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) rotates[i] = period == 0 || (i + 1) % period != 0;
  if (!pattern.IsNull()) {
    ASSIGN_OR_RETURN(rotates, ReadLayerSwitches(pattern, layers.size()));
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!rotates[i]) layers[i].attention().rope = -1;
  }
  return absl::OkStatus();
}

absl::Status RefuseStrayTensors(const GgufModel& gguf, const std::string& file,
                                const std::set<std::string>& tensors) {
  const ModelConfig& config = gguf.config;
  const TensorNames& names = config.names;
  std::set<std::string> known;
  const auto add = [&](std::string_view module, bool biased) {
    if (!module.empty())
      known.insert({Cat(module, ".weight"), Cat(module, biased ? ".bias" : ".weight")});
  };
  for (const std::string_view table : {names.embedding, names.positions, names.segments})
    add(table, false);
  for (const std::string_view norm : {names.embedding_norm, names.final_norm})
    add(norm, config.norms.bias);
  for (const std::string_view divisors : kRopeTensors)
    add(config.ropes.empty() ? "" : divisors, false);
  add(names.head, false);
  for (const std::string_view module :
       {names.inputs.table, names.inputs.projection, names.inputs.norm}) {
    add(config.layers[0].input.width > 0 ? module : "", false);
  }
  for (const VectorConfig::Dense& dense : gguf.vectors.dense) add(dense.module, false);
  if (config.head == Head::kClassifier) {
    add(names.classifier_hidden, true);
    add(names.classifier_norm, config.norms.bias);
    add(names.classifier, true);
  }
  for (size_t i = 0; i < config.layers.size() + config.draft_layers; ++i)
    known.insert(Cat(names.layers, i, "."));
  for (const std::string& name : tensors) {
    const bool in_layer = name.starts_with(names.layers);
    if (known.contains(in_layer ? name.substr(0, name.find('.', names.layers.size()) + 1) : name))
      continue;
    return Unsupported(file, ": tensor ", Quote(name),
                       " has no place in the model that its config describes");
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
