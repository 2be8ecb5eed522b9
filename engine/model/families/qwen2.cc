#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.kv_heads = 32, .bias = Bias::kQkvAlways}, config));
  return ReadLaterLayersWindows(json, config);
}

absl::Status ReadQwen2Gguf(GgufModel& gguf) { return ReadGgufLike({}, gguf); }

}  // namespace

const Family kQwen2 = {.type = "qwen2",
                       .class_prefix = "Qwen2",
                       .read = ReadQwen2,
                       .gguf_architecture = "qwen2",
                       .read_gguf = ReadQwen2Gguf};

}  // namespace sardine::model
