#include "engine/model/config_values.h"
#include "engine/model/families/common/gemma_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadGemma2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(
      ReadGemmaLike(json, {.own_keys = {"attn_logit_softcapping"}, .max_positions = 8192}, config));
  // Null turns a cap off.
  const auto cap = [&json](std::string_view key, double usual) {
    return ReadPositive(json[key], json.Has(key) ? 0 : usual);
  };
  ASSIGN_OR_RETURN(const float softcap, cap("attn_logit_softcapping", 50));
  for (LayerConfig& layer : config.layers) layer.attention().softcap = softcap;
  ASSIGN_OR_RETURN(config.logit_softcap, cap("final_logit_softcapping", 30));
  const WindowRule windows = {.when = WindowRule::When::kUnlessNull,
                              .slides = [](int layer) { return layer % 2 == 0; }};
  return ReadWindows(json, windows, config);
}

absl::Status ReadGemma2Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGemmaLikeGguf(/*qk_norm=*/false, /*layers_of_27b=*/46, gguf));
  ASSIGN_OR_RETURN(const float softcap, ReadPositive(gguf.keys["attn_logit_softcapping"], 50));
  for (LayerConfig& layer : gguf.config.layers) layer.attention().softcap = softcap;
  ASSIGN_OR_RETURN(gguf.config.logit_softcap,
                   ReadPositive(gguf.keys["final_logit_softcapping"], 30));
  return ReadGgufWindows({.period = 2, .size = 4096}, gguf);
}

}  // namespace

const Family kGemma2 = {.type = "gemma2",
                        .class_prefix = "Gemma2",
                        .read = ReadGemma2,
                        .gguf_architecture = "gemma2",
                        .read_gguf = ReadGemma2Gguf};

}  // namespace sardine::model
