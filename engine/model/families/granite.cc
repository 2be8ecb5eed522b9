// Llama with four multipliers.
#include "engine/model/families/common/granite_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadGranite(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadGraniteLike(json, {.bias = Bias::kAllByConfig}, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

}  // namespace

const Family kGranite = {.type = "granite",
                         .class_prefix = "Granite",
                         .read = ReadGranite,
                         .gguf_architecture = "granite",
                         .read_gguf = ReadGraniteLikeGguf};

}  // namespace sardine::model
