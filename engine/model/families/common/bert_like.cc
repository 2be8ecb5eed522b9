#include "engine/model/families/common/bert_like.h"

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {

absl::Status ReadEncoderSizes(const Json& json, ModelConfig& config, const EncoderKeys& keys) {
  RETURN_IF_ERROR(RefuseSettings(json, {{{"is_decoder", "false"}}}));
  AttentionConfig attention = {.mask = {kernels::Band::kUnbounded, kernels::Band::kUnbounded},
                               .rope = -1};
  DenseConfig mlp;
  ASSIGN_OR_RETURN(config.vocabulary, json["vocab_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, Either(json, "hidden_size", keys.hidden).Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(mlp.intermediate, json[keys.intermediate].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers,
                   Either(json, "num_hidden_layers", keys.layers).Int(1, kMaxCount));
  RETURN_IF_ERROR(
      ReadPlainHeads(Either(json, "num_attention_heads", keys.heads), config.hidden, attention));
  config.layers.assign(layers, {attention, mlp});
  config.norms.centered = true;
  return absl::OkStatus();
}

absl::Status ReadBertLike(const Json& json, ModelConfig& config, const EncoderKeys& keys) {
  config.names = {.bases = {"bert."},
                  .embedding = "embeddings.word_embeddings",
                  .positions = "embeddings.position_embeddings",
                  .segments = "embeddings.token_type_embeddings",
                  .embedding_norm = "embeddings.LayerNorm",
                  .layers = "encoder.layer.",
                  .final_norm = "",
                  .norms = {"attention.output.LayerNorm", "output.LayerNorm"},
                  .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
                  .output = "attention.output.dense",
                  .up = {"intermediate.dense"},
                  .down = "output.dense"};
  RETURN_IF_ERROR(ReadEncoderSizes(json, config, keys));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"position_embedding_type", "\"absolute\""}}}));
  const Json positions = json["max_position_embeddings"];
  ASSIGN_OR_RETURN(config.positions, positions.IntOr(512, 2, kMaxWidth));
  config.context = config.positions - config.padding_id - 1;
  if (config.context < 1) return Invalid(positions.Where(), " must be above pad_token_id + 1");
  ASSIGN_OR_RETURN(config.segments, json["type_vocab_size"].IntOr(2, 1, kMaxWidth));
  ASSIGN_OR_RETURN(config.norms.epsilon, ReadEpsilon(json["layer_norm_eps"], 1e-12));
  config.norms.place = NormPlace::kAfter;
  config.norms.bias = true;
  ASSIGN_OR_RETURN(const kernels::Activation activation,
                   ReadActivation(json[keys.activation], "gelu"));
  for (LayerConfig& layer : config.layers) {
    layer.attention().qkv_bias = layer.attention().output_bias = true;
    auto& mlp = std::get<DenseConfig>(layer.feed_forward);
    mlp = {mlp.intermediate, activation, /*gated=*/false, /*bias=*/true};
  }
  return absl::OkStatus();
}

absl::Status ReadGgufPostNorms(GgufModel& gguf) {
  ModelConfig& config = gguf.config;
  config.names.embedding_norm = "token_embd_norm";
  config.names.final_norm = "";
  config.names.norms = {"attn_output_norm", "layer_output_norm"};
  config.norms.place = NormPlace::kAfter;
  if (!gguf.tensors.Has("token_types.weight")) return absl::OkStatus();
  config.names.segments = "token_types";
  ASSIGN_OR_RETURN(config.segments,
                   gguf.keys.metadata()["tokenizer.ggml.token_type_count"].Int(1, kMaxWidth));
  return absl::OkStatus();
}

}  // namespace sardine::model
