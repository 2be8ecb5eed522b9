#include "engine/model/config_values.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

// Despite its name, the list has 1 for a layer that rotates.
absl::Status ReadUnrotatedLayers(const Json& json, ModelConfig& config) {
  const Json list = json["no_rope_layers"];
  ASSIGN_OR_RETURN(const int64_t period, json["no_rope_layer_interval"].IntOr(4, 1, kMaxCount));
  std::vector<int64_t> rotates;
  RETURN_IF_ERROR(list.ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(rotates.emplace_back(), entry.Int(0, 1));
    return absl::OkStatus();
  }));
  if (!list.IsNull() && rotates.size() < config.layers.size()) {
    return Invalid(list.Where(), " has ", list.size(), " entries for ", config.layers.size(),
                   " layers");
  }
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const bool unrotated = list.IsNull() ? (i + 1) % period == 0 : rotates[i] == 0;
    if (unrotated) config.layers[i].attention().rope = -1;
  }
  return absl::OkStatus();
}

absl::Status ReadSmolLm3(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"no_rope_layers"},
                            .kv_heads = 4,
                            .rope = {.default_theta = 2e6},
                            .bias = Bias::kAllByConfig,
                            .tied = true};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RETURN_IF_ERROR(ReadUnrotatedLayers(json, config));
  // The switch only picks the layers, where no list does.
  const bool listed = !json["layer_types"].IsNull();
  const WindowRule windows = {
      .when = listed ? WindowRule::When::kUnlessNull : WindowRule::When::kBySwitch,
      .size = 0,
      .slides = [&config](int layer) { return config.layers[layer].attention().rope < 0; }};
  return ReadWindows(json, windows, config);
}

absl::Status ReadSmolLm3Gguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.paired_rope = true}, gguf));
  return ReadGgufUnrotatedLayers(4, gguf);
}

}  // namespace

const Family kSmolLm3 = {.type = "smollm3",
                         .class_prefix = "SmolLM3",
                         .read = ReadSmolLm3,
                         .gguf_architecture = "smollm3",
                         .read_gguf = ReadSmolLm3Gguf};

}  // namespace sardine::model
