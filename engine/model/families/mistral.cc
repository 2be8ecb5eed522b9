// Mistral and Ministral 3, alone or within a model that also sees images.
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

absl::Status ReadMinistral3(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.kv_heads = 8,
                            .head_dim = 128,
                            .max_positions = 262144,
                            .rope = {.scales_queries = true},
                            .epsilon = 1e-5,
                            .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  const WindowRule windows = {
      .when = WindowRule::When::kUnlessNull, .size = 0, .ignores_layer_types = true};
  return ReadWindows(json, windows, config);
}

absl::Status ReadMistral3Text(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const std::string type, json["model_type"].StringOr("mistral"));
  if (type == "mistral") return ReadMistral(json, config);
  if (type == "ministral3") return ReadMinistral3(json, config);
  return Unsupported(json["model_type"].Where(), " = ", Quote(type),
                     " is not supported; the decoders are mistral and ministral3");
}

absl::Status ReadMistral3Gguf(GgufModel& gguf) {
  const bool scales = !gguf.keys["attention.temperature_scale"].IsNull();
  RETURN_IF_ERROR(ReadGgufLike({.scales_queries = scales, .paired_rope = true}, gguf));
  return ReadGgufWindows({}, gguf);
}

}  // namespace

const Family kMistral = {"mistral", "Mistral", ReadMistral};
const Family kMinistral3 = {"ministral3", "Ministral3", ReadMinistral3};
const Family kMistral3 = {.type = "mistral3",
                          .class_prefix = "Mistral3",
                          .read = ReadWrapped<ReadMistral3Text, /*Tied=*/true>,
                          .gguf_architecture = "mistral3",
                          .read_gguf = ReadMistral3Gguf};

}  // namespace sardine::model
