// Gemma 3, alone or within a model that also sees images.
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
  const LlamaLike family = {.sizes = sizes,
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
  return ReadWindows(json, windows, config);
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
  if (std::exchange(config.logit_softcap, 0) != 0) {
    config.warnings.push_back(NoEffect(text["final_logit_softcapping"], "in a gemma3 model"));
  }
  return absl::OkStatus();
}

absl::Status ReadGemma3Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGemmaLikeGguf(/*qk_norm=*/true, /*layers_of_27b=*/62, gguf));
  ASSIGN_OR_RETURN(gguf.config.logit_softcap,
                   ReadPositive(gguf.keys["final_logit_softcapping"], 0));
  for (const char* unused : {"vision.", "mm."}) gguf.keys.Skip(unused);
  return ReadGgufWindows({.period = 6, .own_rope = true}, gguf);
}

}  // namespace

const Family kGemma3Text = {.type = "gemma3_text",
                            .class_prefix = "Gemma3",
                            .read = ReadGemma3Text,
                            .gguf_architecture = "gemma3",
                            .read_gguf = ReadGemma3Gguf};
const Family kGemma3 = {"gemma3", "Gemma3", ReadGemma3};

}  // namespace sardine::model
