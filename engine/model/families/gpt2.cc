#include "engine/model/config_values.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

absl::Status ReadGpt2(const Json& json, ModelConfig& config) {
  config.names = {.bases = {"transformer."},
                  .embedding = "wte",
                  .positions = "wpe",
                  .layers = "h.",
                  .final_norm = "ln_f",
                  .norms = {"ln_1", "ln_2"},
                  .qkv = {"attn.c_attn"},
                  .output = "attn.c_proj",
                  .up = {"mlp.c_fc"},
                  .down = "mlp.c_proj",
                  .transposed = true};
  RETURN_IF_ERROR(RefuseSettings(json, {{{"scale_attn_by_inverse_layer_idx", "false"}}}));
  // The other families' name for a size wins over GPT-2's own.
  const auto size = [&](std::string_view own, std::string_view usual) {
    return Either(json, usual, own);
  };
  AttentionConfig attention = {.rope = -1, .qkv_bias = true, .output_bias = true};
  DenseConfig mlp = {.gated = false, .bias = true};
  ASSIGN_OR_RETURN(config.vocabulary, json["vocab_size"].Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(config.hidden, size("n_embd", "hidden_size").Int(1, kMaxWidth));
  ASSIGN_OR_RETURN(mlp.intermediate, json["n_inner"].IntOr(4 * config.hidden, 1, kMaxWidth));
  ASSIGN_OR_RETURN(const int64_t layers, size("n_layer", "num_hidden_layers").Int(1, kMaxCount));
  RETURN_IF_ERROR(ReadPlainHeads(size("n_head", "num_attention_heads"), config.hidden, attention));
  ASSIGN_OR_RETURN(config.positions,
                   size("n_positions", "max_position_embeddings").IntOr(1024, 2, kMaxWidth));
  config.context = config.positions;
  ASSIGN_OR_RETURN(config.norms.epsilon, ReadEpsilon(json["layer_norm_epsilon"], 1e-5));
  config.norms.centered = config.norms.bias = true;
  ASSIGN_OR_RETURN(mlp.activation, ReadActivation(json["activation_function"], "gelu_new"));
  ASSIGN_OR_RETURN(const bool scaled, json["scale_attn_weights"].BoolOr(true));
  if (!scaled) attention.scale = 1;
  config.layers.assign(layers, {attention, mlp});
  ASSIGN_OR_RETURN(config.tied_head, json["tie_word_embeddings"].BoolOr(true));
  return absl::OkStatus();
}

absl::Status ReadGpt2Gguf(GgufModel& gguf) {
  return ReadGgufLike({.layer_norm = true,
                       .learned_positions = true,
                       .gated = false,
                       .activation = kernels::Activation::kGeluTanh},
                      gguf);
}

}  // namespace

const Family kGpt2 = {.type = "gpt2",
                      .class_prefix = "GPT2",
                      .read = ReadGpt2,
                      .gguf_architecture = "gpt2",
                      .read_gguf = ReadGpt2Gguf};

}  // namespace sardine::model
