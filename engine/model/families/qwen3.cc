#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadQwen3(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.kv_heads = 32, .head_dim = 128, .qk_norm = true}, config));
  return ReadLaterLayersWindows(json, config);
}

}  // namespace

const Family kQwen3 = {"qwen3", "Qwen3", ReadQwen3};

}  // namespace sardine::model
