#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadPhi3(const Json& json, ModelConfig& config) {
  config.names.qkv = {"self_attn.qkv_proj"};
  config.names.up = {"mlp.gate_up_proj"};
  const LlamaLike family = {
      .own_keys = {"partial_rotary_factor"},
      .max_positions = 4096,
      .rope = {.partial = true, .old_longrope_names = true, .default_trained_length = 4096},
      .epsilon = 1e-5,
      .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  const WindowRule windows = {
      .when = WindowRule::When::kUnlessNull, .size = 0, .ignores_layer_types = true};
  return ReadWindows(json, windows, config);
}

absl::Status ReadPhi3Gguf(GgufModel& gguf) {
  gguf.tokens_strip_right = true;
  RETURN_IF_ERROR(ReadGgufLike({}, gguf));
  return ReadGgufWindows({}, gguf);
}

}  // namespace

const Family kPhi3 = {.type = "phi3",
                      .class_prefix = "Phi3",
                      .read = ReadPhi3,
                      .ignores_auto_map = true,
                      .gguf_architecture = "phi3",
                      .read_gguf = ReadPhi3Gguf};

}  // namespace sardine::model
