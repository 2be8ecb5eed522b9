#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadMistral(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.kv_heads = 8, .max_positions = 131072, .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  return ReadWindows(json, {.when = WindowRule::When::kUnlessNull}, config);
}

}  // namespace

const Family kMistral = {"mistral", "Mistral", ReadMistral};

}  // namespace sardine::model
