#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen2(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.kv_heads = 32, .bias = Bias::kQkvAlways}, config));
  return ReadLaterLayersWindows(json, config);
}

}  // namespace

const Family kQwen2 = {"qwen2", "Qwen2", ReadQwen2};

}  // namespace sardine::model
