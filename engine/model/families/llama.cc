#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadLlama(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.max_positions = 2048, .bias = Bias::kAllByConfig}, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

}  // namespace

const Family kLlama = {"llama", "Llama", ReadLlama};

}  // namespace sardine::model
