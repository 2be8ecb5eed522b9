#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen3(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.kv_heads = 32, .head_dim = 128, .qk_norm = true}, config));
  return ReadLaterLayersWindows(json, config);
}

absl::Status ReadQwen3Gguf(GgufModel& gguf) { return ReadGgufLike({.qk_norm = true}, gguf); }

}  // namespace

const Family kQwen3 = {.type = "qwen3",
                       .class_prefix = "Qwen3",
                       .read = ReadQwen3,
                       .gguf_architecture = "qwen3",
                       .read_gguf = ReadQwen3Gguf};

}  // namespace sardine::model
