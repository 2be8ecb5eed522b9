#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadLlama(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.max_positions = 2048, .bias = Bias::kAllByConfig}, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

// Mistral's files have this architecture too.
absl::Status ReadLlamaGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  return ReadGgufWindows({}, gguf);
}

}  // namespace

const Family kLlama = {.type = "llama",
                       .class_prefix = "Llama",
                       .read = ReadLlama,
                       .gguf_architecture = "llama",
                       .read_gguf = ReadLlamaGguf};

}  // namespace sardine::model
