// Gemma 3, alone or within a model that also sees images, and EmbeddingGemma.
#include <utility>

#include "engine/model/config_values.h"
#include "engine/model/families/common/gemma_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

// Sliding layers have a rotation of their own.
absl::Status ReadGemma3Decoder(const Json& json, const LlamaLike::Sizes& sizes,
                               ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"use_bidirectional_attention"},
                            .sizes = sizes,
                            .max_positions = 131072,
                            .rope = {.layer_type = "full_attention", .default_theta = 1e6},
                            .qk_norm = true};
  RETURN_IF_ERROR(ReadGemmaLike(json, family, config));
  const RopeKeys local = {
      .layer_type = "sliding_attention", .theta = "rope_local_base_freq", .scaled = false};
  RETURN_IF_ERROR(AddRope(json, family, local, config));
  ASSIGN_OR_RETURN(config.logit_softcap, ReadPositive(json["final_logit_softcapping"], 0));
  const auto slides = [&json](int layer) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const int64_t period, json["sliding_window_pattern"].IntOr(6, 1, kMaxCount));
    return (layer + 1) % period != 0;
  };
  const WindowRule windows = {
      .when = WindowRule::When::kUnlessNull, .slides = slides, .reads_pattern = true, .rope = 1};
  RETURN_IF_ERROR(ReadWindows(json, windows, config));
  const Json both_ways = json["use_bidirectional_attention"];
  ASSIGN_OR_RETURN(config.encoder, both_ways.BoolOr(false));
  if (!config.encoder) return absl::OkStatus();
  if (config.head != Head::kNone) {
    return Unsupported(both_ways.Where(), " = true is not supported in a model with a head");
  }
  for (LayerConfig& layer : config.layers) {
    kernels::Band& mask = layer.attention().mask;
    mask.right = mask.left =
        mask.left == kernels::Band::kUnbounded ? mask.left : (mask.left + 1) / 2;
  }
  return absl::OkStatus();
}

absl::Status ReadGemma3Text(const Json& json, ModelConfig& config) {
  return ReadGemma3Decoder(json, {}, config);
}

absl::Status ReadGemma3(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const Json text, TextConfigOf(json));
  // These checkpoints leave out the sizes that have transformers' defaults.
  const LlamaLike::Sizes sizes = {
      .vocabulary = 262208, .hidden = 2304, .intermediate = 9216, .layers = 26, .heads = 8};
  RETURN_IF_ERROR(ReadGemma3Decoder(text, sizes, config));
  for (LayerConfig& layer : config.layers) layer.attention().opens = !config.encoder;
  if (std::exchange(config.logit_softcap, 0) != 0) {
    config.warnings.push_back(NoEffect(text["final_logit_softcapping"], "in a gemma3 model"));
  }
  return absl::OkStatus();
}

// EmbeddingGemma's file has its two Dense modules only if the converter was asked for them.
absl::Status ReadGgufDenseModules(GgufModel& gguf) {
  for (const char* module : {"dense_2", "dense_3"}) {
    if (!gguf.tensors.Has(Cat(module, ".weight"))) continue;
    int& width = gguf.vectors.dimensions;
    RETURN_IF_ERROR(gguf.keys[Cat(module, "_feat_in")].IntOr(width, width, width).status());
    ASSIGN_OR_RETURN(width, gguf.keys[Cat(module, "_feat_out")].Int(1, kMaxWidth));
    gguf.vectors.dense.push_back({.outputs = width, .module = module});
  }
  return absl::OkStatus();
}

absl::Status ReadGemma3Gguf(GgufModel& gguf) {
  gguf.config.encoder = gguf.keys.metadata()["general.architecture"].Brief() != R"("gemma3")";
  RETURN_IF_ERROR(ReadGemmaLikeGguf(/*qk_norm=*/true, /*layers_of_27b=*/62, gguf));
  ASSIGN_OR_RETURN(gguf.config.logit_softcap,
                   ReadPositive(gguf.keys["final_logit_softcapping"], 0));
  for (const char* unused : {"vision.", "mm."}) gguf.keys.Skip(unused);
  if (gguf.config.encoder) RETURN_IF_ERROR(ReadGgufDenseModules(gguf));
  return ReadGgufWindows({.period = 6, .own_rope = true}, gguf);
}

}  // namespace

const Family kGemma3Text = {.type = "gemma3_text",
                            .class_prefix = "Gemma3",
                            .read = ReadGemma3Text,
                            .gguf_architecture = "gemma3 gemma-embedding",
                            .read_gguf = ReadGemma3Gguf};
const Family kGemma3 = {"gemma3", "Gemma3", ReadGemma3};

}  // namespace sardine::model
