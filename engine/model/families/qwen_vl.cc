// The decoders of Qwen's models that also see images. On text, their RoPE is the plain one.
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

constexpr RopeKeys kQwen3VlRope = {.default_theta = 5e5, .sections = {24, 20, 20}};

absl::Status ReadQwen25VlText(const Json& json, ModelConfig& config) {
  const LlamaLike family = {
      .kv_heads = 8,
      .rope = {.default_theta = 1e6, .sections = {16, 24, 24}, .sections_take_turns = false},
      .epsilon = 1e-5,
      .bias = Bias::kQkvAlways};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  return ReadLaterLayersWindows(json, config);
}

// As published, its config has no `text_config`.
absl::Status ReadQwen25Vl(const Json& json, ModelConfig& config) {
  if (json["text_config"].IsNull()) return ReadQwen25VlText(json, config);
  return ReadWrapped<ReadQwen25VlText>(json, config);
}

absl::Status ReadQwen3VlText(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.kv_heads = 32,
                            .head_dim = 128,
                            .max_positions = 128000,
                            .rope = kQwen3VlRope,
                            .qk_norm = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

absl::Status ReadQwen3VlMoeText(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"num_experts", "num_local_experts"},
                            .kv_heads = 16,
                            .max_positions = 128000,
                            .rope = kQwen3VlRope,
                            .qk_norm = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RETURN_IF_ERROR(ReadWindows(json, {.when = WindowRule::When::kNever}, config));
  RETURN_IF_ERROR(RefuseSettings(json, {{{"norm_topk_prob", "true"}}}));
  config.names.experts.may_be_transposed = true;
  return ReadQwenExperts(
      json, {.count = 60, .intermediate = 1408, .routing = {.chosen = 4, .renormalize = true}},
      config);
}

// The tower adds a vector to the result of one layer for each of its `deepstack_visual_indexes`.
template <absl::Status (*ReadText)(const Json&, ModelConfig&)>
absl::Status ReadQwen3Vl(const Json& json, ModelConfig& config) {
  const Json taps = json["vision_config"]["deepstack_visual_indexes"];
  config.inset_depth = 1 + (taps.IsNull() ? 3 : static_cast<int>(taps.size()));
  return ReadWrapped<ReadText>(json, config);
}

absl::Status ReadQwen25VlGguf(GgufModel& gguf) { return ReadGgufLike({.multimodal = true}, gguf); }

absl::Status ReadQwen3VlGguf(GgufModel& gguf) {
  gguf.keys.Skip("n_deepstack_layers");  // It is for images.
  return ReadGgufLike({.multimodal = true, .qk_norm = true}, gguf);
}

absl::Status ReadQwen3VlMoeGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadQwen3VlGguf(gguf));
  return ReadGgufExperts({.routing = {.renormalize = true}}, gguf);
}

}  // namespace

const Family kQwen25Vl = {.type = "qwen2_5_vl",
                          .class_prefix = "Qwen2_5_VL",
                          .read = ReadQwen25Vl,
                          .gguf_architecture = "qwen2vl",
                          .read_gguf = ReadQwen25VlGguf};
const Family kQwen3Vl = {.type = "qwen3_vl",
                         .class_prefix = "Qwen3VL",
                         .read = ReadQwen3Vl<ReadQwen3VlText>,
                         .gguf_architecture = "qwen3vl",
                         .read_gguf = ReadQwen3VlGguf};
const Family kQwen3VlMoe = {.type = "qwen3_vl_moe",
                            .class_prefix = "Qwen3VLMoe",
                            .read = ReadQwen3Vl<ReadQwen3VlMoeText>,
                            .gguf_architecture = "qwen3vlmoe",
                            .read_gguf = ReadQwen3VlMoeGguf};

}  // namespace sardine::model
