// OLMo 2 and Olmo 3: norms only on each half's result, and on all of a token's queries and keys.
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

void UseOlmoNorms(ModelConfig& config) {
  config.norms.place = NormPlace::kOnResults;
  for (LayerConfig& layer : config.layers) layer.attention().qk_norm_spans_heads = true;
}

absl::Status ReadOlmo(const Json& json, const LlamaLike& family, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  config.names.norms = {"post_attention_layernorm", "post_feedforward_layernorm"};
  UseOlmoNorms(config);
  return absl::OkStatus();
}

absl::Status ReadOlmo2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(
      ReadOlmo(json, {.max_positions = 2048, .epsilon = 1e-5, .qk_norm = true}, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

// Only the full layers' rotation is scaled.
absl::Status ReadOlmo3(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.max_positions = 2048,
                            .rope = {.layer_type = "full_attention", .default_theta = 5e5},
                            .epsilon = 1e-5,
                            .qk_norm = true};
  RETURN_IF_ERROR(ReadOlmo(json, family, config));
  const RopeKeys local = {.layer_type = "sliding_attention", .default_theta = 5e5, .scaled = false};
  RETURN_IF_ERROR(AddRope(json, family, local, config));
  const WindowRule windows = {.when = WindowRule::When::kUnlessNull,
                              .slides = [](int layer) { return (layer + 1) % 4 != 0; },
                              .rope = 1};
  return ReadWindows(json, windows, config);
}

absl::Status ReadOlmoGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.qk_norm = true}, gguf));
  gguf.config.names.norms = {"post_attention_norm", "post_ffw_norm"};
  UseOlmoNorms(gguf.config);
  const bool slides = !gguf.keys["attention.sliding_window"].IsNull();
  const double theta = gguf.keys["rope.freq_base"].NumberOr(10000).value_or(0);
  return ReadGgufWindows({.period = 4, .own_rope = slides, .theta = theta}, gguf);
}

}  // namespace

const Family kOlmo2 = {.type = "olmo2",
                       .class_prefix = "Olmo2",
                       .read = ReadOlmo2,
                       .gguf_architecture = "olmo2",
                       .read_gguf = ReadOlmoGguf};
const Family kOlmo3 = {"olmo3", "Olmo3", ReadOlmo3};

}  // namespace sardine::model
