#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

absl::Status ReadLlama(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadLlamaLike(json, {.max_positions = 2048, .bias = Bias::kAllByConfig}, config));
  return ReadWindows(json, {.when = WindowRule::When::kNever}, config);
}

// The decoder of SmolVLM.
absl::Status ReadIdefics3Text(const Json& json, ModelConfig& config) {
  config.names.bases = {"model.text_model.", "text_model."};
  RETURN_IF_ERROR(RefuseSettings(json, {{{"model_type", R"("llama")"}}}));
  return ReadLlama(json, config);
}

// The files of Mistral, Mixtral and SmolVLM have this architecture too.
absl::Status ReadLlamaGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  if (gguf.AnyLayerHas("ffn_gate_inp.weight")) {
    RETURN_IF_ERROR(ReadGgufExperts({.routing = {.renormalize = true}}, gguf));
  }
  return ReadGgufWindows({}, gguf);
}

}  // namespace

const Family kLlama = {.type = "llama",
                       .class_prefix = "Llama",
                       .read = ReadLlama,
                       .gguf_architecture = "llama",
                       .read_gguf = ReadLlamaGguf};
const Family kIdefics3 = {"idefics3", "Idefics3", ReadWrapped<ReadIdefics3Text>};
const Family kSmolVlm = {"smolvlm", "SmolVLM", ReadWrapped<ReadIdefics3Text>};

}  // namespace sardine::model
