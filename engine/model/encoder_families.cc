#include <cmath>

#include "engine/model/config_values.h"
#include "engine/model/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

// Every token sees every other, and none is rotated.
absl::Status ReadEncoderSizes(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"is_decoder", "false"}}}));
  ASSIGN_OR_RETURN(config.vocabulary, json["vocab_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, json["hidden_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.intermediate, json["intermediate_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers, json["num_hidden_layers"].Int(1, kMaxCount));
  config.layers.assign(
      layers, {.mask = {kernels::Band::kUnbounded, kernels::Band::kUnbounded}, .rope = -1});
  RETURN_IF_ERROR(ReadPlainHeads(json["num_attention_heads"], config));
  config.attention_scale = 1 / std::sqrt(static_cast<float>(config.head_dim));
  config.centered_norm = true;
  return absl::OkStatus();
}

// ModernBERT's layers are global or local, and each kind has a rotation of its own.
absl::Status ReadLocalLayers(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(config.context, json["max_position_embeddings"].IntOr(8192, 2, kMaxPositions));
  for (const RopeKeys& keys : {RopeKeys{"full_attention", "global_rope_theta", 160000},
                               RopeKeys{"sliding_attention", "local_rope_theta", 10000}}) {
    // Null does not stand for the default here, and transformers cannot run it.
    if (json.Has(keys.theta) && !json["rope_parameters"][keys.layer_type].Has("rope_theta")) {
      RETURN_IF_ERROR(json[keys.theta].Number().status());
    }
    ASSIGN_OR_RETURN(config.ropes.emplace_back(),
                     ReadRope(json, keys, {config.head_dim, config.context}, config.warnings));
  }
  ASSIGN_OR_RETURN(const int64_t period, json["global_attn_every_n_layers"].IntOr(3, 1, kMaxCount));
  std::vector<bool> local(config.layers.size());
  for (size_t i = 0; i < local.size(); ++i) local[i] = i % period != 0;
  if (!json["layer_types"].IsNull()) {
    ASSIGN_OR_RETURN(local, ReadLayerTypes(json["layer_types"], local.size()));
  }
  ASSIGN_OR_RETURN(const int64_t span, json["local_attention"].IntOr(128, 1, kMaxPositions));
  ASSIGN_OR_RETURN(const int32_t reach, json["sliding_window"].IntOr(span / 2, 0, kMaxPositions));
  for (size_t i = 0; i < local.size(); ++i) {
    config.layers[i].rope = local[i] ? 1 : 0;
    if (local[i]) config.layers[i].mask = {reach, reach};
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadEncoderSizes(json, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"position_embedding_type", "\"absolute\""}}}));
  const Json positions = json["max_position_embeddings"];
  ASSIGN_OR_RETURN(config.positions, positions.IntOr(512, 2, kMaxWidth));
  if (config.naming == Naming::kRoberta) {
    ASSIGN_OR_RETURN(config.padding_id, json["pad_token_id"].IntOr(1, 0, kMaxWidth));
  }
  config.context = config.positions - config.padding_id - 1;
  if (config.context < 1) return Invalid(positions.Where(), " must be above pad_token_id + 1");
  ASSIGN_OR_RETURN(config.segments, json["type_vocab_size"].IntOr(2, 1, kMaxWidth));
  ASSIGN_OR_RETURN(config.epsilon, ReadEpsilon(json["layer_norm_eps"], 1e-12));
  ASSIGN_OR_RETURN(config.activation, ReadActivation(json["hidden_act"], "gelu"));
  config.norm_place = NormPlace::kAfter;
  config.norm_bias = config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.gated = false;
  return absl::OkStatus();
}

absl::Status ReadModernBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadEncoderSizes(json, config));
  RETURN_IF_ERROR(ReadLocalLayers(json, config));
  ASSIGN_OR_RETURN(config.epsilon, ReadEpsilon(json["norm_eps"], 1e-5));
  ASSIGN_OR_RETURN(config.activation, ReadActivation(json["hidden_activation"], "gelu"));
  ASSIGN_OR_RETURN(config.norm_bias, json["norm_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(config.qkv_bias, json["attention_bias"].BoolOr(false));
  config.output_bias = config.qkv_bias;
  ASSIGN_OR_RETURN(config.mlp_bias, json["mlp_bias"].BoolOr(false));
  if (config.head != Head::kClassifier) return absl::OkStatus();
  ASSIGN_OR_RETURN(config.classifier_bias, json["classifier_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(config.classifier_activation,
                   ReadActivation(json["classifier_activation"], "gelu"));
  return absl::OkStatus();
}

}  // namespace sardine::model
