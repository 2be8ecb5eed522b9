// Nomic's BERT: RoPE, a gated MLP, and no biases but the norms'.
#include "engine/model/config_values.h"
#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"
#include "engine/model/rope_config.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

// What its own code, which has GPT-2's keys, could do besides.
constexpr auto kOnlyInNomicsCode = std::to_array<UnsupportedSetting>({
    {"activation_function", R"("swiglu")"},
    {"causal", "false"},
    {"prenorm", "false"},
    {"parallel_block", "false"},
    {"use_rms_norm", "false"},
    {"moe_every_n_layers", "0"},
    {"rotary_emb_fraction", "1"},
    {"rotary_emb_interleaved", "false"},
    {"rotary_emb_scale_base", ""},
    {"rotary_scaling_factor", ""},
});

absl::Status ReadNomicBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(RefuseSettings(json, kOnlyInNomicsCode));
  const char* width = json.Has("intermediate_size") ? "intermediate_size" : "n_inner";
  RETURN_IF_ERROR(ReadEncoderSizes(json, config, {"n_embd", "n_layer", "n_head", width}));
  const int head_dim = config.layers[0].attention().head_dim;
  RETURN_IF_ERROR(json["head_dim"].IntOr(head_dim, head_dim, head_dim).status());
  ASSIGN_OR_RETURN(const int64_t positions,
                   json["max_position_embeddings"].IntOr(2048, 2, kMaxPositions));
  const RopeKeys keys = {.theta = json.Has("rope_theta") ? "rope_theta" : "rotary_emb_base",
                         .default_theta = 1000};
  ASSIGN_OR_RETURN(config.ropes.emplace_back(),
                   ReadRope(json, keys, {head_dim, positions}, config.warnings));
  config.context = config.ropes[0].context;
  ASSIGN_OR_RETURN(config.segments, json["type_vocab_size"].IntOr(2, 1, kMaxWidth));
  ASSIGN_OR_RETURN(config.norms.epsilon,
                   ReadEpsilon(Either(json, "layer_norm_eps", "layer_norm_epsilon"), 1e-12));
  config.norms.place = NormPlace::kAfter;
  config.norms.bias = true;
  ASSIGN_OR_RETURN(const kernels::Activation activation,
                   ReadActivation(json["hidden_act"], "silu"));
  for (LayerConfig& layer : config.layers) {
    layer.attention().rope = 0;
    std::get<DenseConfig>(layer.feed_forward).activation = activation;
  }
  config.names = {.bases = {"nomic_bert.", "bert."},
                  .embedding = "embeddings.word_embeddings",
                  .segments = "embeddings.token_type_embeddings",
                  .embedding_norm = "emb_ln",
                  .layers = "encoder.layers.",
                  .final_norm = "",
                  .norms = {"norm1", "norm2"},
                  .qkv = {"attn.Wqkv"},
                  .output = "attn.out_proj",
                  .up = {"mlp.fc12", "mlp.fc11"},
                  .down = "mlp.fc2",
                  .classifier_hidden = "pooler.dense",
                  .classifier = "classifier",
                  .classifier_hidden_in_base = true};
  return absl::OkStatus();
}

absl::Status ReadNomicBertGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.layer_norm = true}, gguf));
  return ReadGgufPostNorms(gguf);
}

}  // namespace

const Family kNomicBert = {.type = "nomic_bert",
                           .class_prefix = "NomicBert",
                           .read = ReadNomicBert,
                           .encoder = true,
                           .ignores_auto_map = true,
                           .gguf_architecture = "nomic-bert",
                           .read_gguf = ReadNomicBertGguf};

}  // namespace sardine::model
