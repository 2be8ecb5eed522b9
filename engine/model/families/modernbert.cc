#include "engine/model/config_values.h"
#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"
#include "engine/model/rope_config.h"

namespace sardine::model {
namespace {

// Layers are global or local, and each kind has a rotation of its own.
absl::Status ReadLocalLayers(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(config.context, json["max_position_embeddings"].IntOr(8192, 2, kMaxPositions));
  const RopeSizes sizes = {config.layers[0].attention().head_dim, config.context};
  for (const RopeKeys& keys : {RopeKeys{"full_attention", "global_rope_theta", 160000},
                               RopeKeys{"sliding_attention", "local_rope_theta", 10000}}) {
    // Null does not stand for the default here, and transformers cannot run it.
    if (json.Has(keys.theta) && !json["rope_parameters"][keys.layer_type].Has("rope_theta")) {
      RETURN_IF_ERROR(json[keys.theta].Number().status());
    }
    ASSIGN_OR_RETURN(config.ropes.emplace_back(), ReadRope(json, keys, sizes, config.warnings));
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
    config.layers[i].attention().rope = local[i] ? 1 : 0;
    if (local[i]) config.layers[i].attention().mask = {reach, reach};
  }
  return absl::OkStatus();
}

absl::Status ReadModernBert(const Json& json, ModelConfig& config) {
  config.names = {.bases = {"model."},
                  .embedding = "embeddings.tok_embeddings",
                  .embedding_norm = "embeddings.norm",
                  .final_norm = "final_norm",
                  .norms = {"attn_norm", "mlp_norm"},
                  .qkv = {"attn.Wqkv"},
                  .output = "attn.Wo",
                  .up = {"mlp.Wi"},
                  .down = "mlp.Wo",
                  .classifier_hidden = "head.dense",
                  .classifier_norm = "head.norm",
                  .classifier = "classifier"};
  RETURN_IF_ERROR(ReadEncoderSizes(json, config));
  RETURN_IF_ERROR(ReadLocalLayers(json, config));
  DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  ASSIGN_OR_RETURN(config.norms.epsilon, ReadEpsilon(json["norm_eps"], 1e-5));
  ASSIGN_OR_RETURN(mlp.activation, ReadActivation(json["hidden_activation"], "gelu"));
  ASSIGN_OR_RETURN(config.norms.bias, json["norm_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(const bool attention_bias, json["attention_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(mlp.bias, json["mlp_bias"].BoolOr(false));
  for (LayerConfig& layer : config.layers) {
    layer.attention().qkv_bias = layer.attention().output_bias = attention_bias;
    layer.feed_forward = mlp;
  }
  if (!config.classifies()) return absl::OkStatus();
  config.classifier.pooling_key = "classifier_pooling";
  ASSIGN_OR_RETURN(config.classifier.bias, json["classifier_bias"].BoolOr(false));
  ASSIGN_OR_RETURN(config.classifier.activation,
                   ReadActivation(json["classifier_activation"], "gelu"));
  return absl::OkStatus();
}

absl::Status ReadModernBertGguf(GgufModel& gguf) {
  ASSIGN_OR_RETURN(const kernels::Activation activation,
                   ReadActivation(gguf.keys["hidden_activation"], "gelu"));
  RETURN_IF_ERROR(
      ReadGgufLike({.layer_norm = true, .activation = activation, .classifies_mean = true}, gguf));
  ModelConfig& config = gguf.config;
  config.names.embedding_norm = "token_embd_norm";
  config.names.classifier_norm = "cls.norm";
  ASSIGN_OR_RETURN(config.classifier.activation,
                   ReadActivation(gguf.keys["classifier.activation"], "gelu"));
  return ReadGgufWindows({.period = 3, .full_first = true, .own_rope = true}, gguf);
}

}  // namespace

const Family kModernBert = {.type = "modernbert",
                            .class_prefix = "ModernBert",
                            .read = ReadModernBert,
                            .encoder = true,
                            .gguf_architecture = "modern-bert",
                            .read_gguf = ReadModernBertGguf};

}  // namespace sardine::model
