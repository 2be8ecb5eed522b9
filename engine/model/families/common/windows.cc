#include "engine/model/families/common/windows.h"

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {
namespace {

// 0 for none.
absl::StatusOr<int64_t> ReadWindowSize(const Json& json, const WindowRule& rule) {
  using When = WindowRule::When;
  ASSIGN_OR_RETURN(const bool on, json["use_sliding_window"].BoolOr(rule.when != When::kBySwitch));
  if (!on && rule.when != When::kUnlessNull) return 0;
  if (rule.when == When::kNever) {
    RETURN_IF_ERROR(RefuseSettings(json, {{{"sliding_window", ""}}}));
    return 0;
  }
  if (!json.Has("sliding_window")) return rule.size;
  return json["sliding_window"].IntOr(0, 1, kMaxPositions);
}

absl::StatusOr<std::vector<bool>> ReadSlidingLayers(const Json& json, const WindowRule& rule,
                                                    bool windowed, ModelConfig& config) {
  const std::string where = Cat("in a ", config.family, " model");
  if (const Json types = json["layer_types"]; !types.IsNull()) {
    ASSIGN_OR_RETURN(std::vector<bool> listed, ReadLayerTypes(types, config.layers.size()));
    if (!rule.ignores_layer_types) return listed;
    if (windowed && std::ranges::count(listed, false) > 0) {
      config.warnings.push_back(NoEffect(types, where));
    }
  }
  const Json pattern = json["sliding_window_pattern"];
  if (windowed && !rule.reads_pattern && !pattern.IsNull()) {
    config.warnings.push_back(NoEffect(pattern, where));
  }
  std::vector<bool> sliding(config.layers.size(), true);
  for (int i = 0; rule.slides && i < std::ssize(sliding); ++i) {
    ASSIGN_OR_RETURN(sliding[i], rule.slides(i));
  }
  return sliding;
}

}  // namespace

absl::Status ReadWindows(const Json& json, const WindowRule& rule, ModelConfig& config) {
  ASSIGN_OR_RETURN(const int64_t window, ReadWindowSize(json, rule));
  ASSIGN_OR_RETURN(const std::vector<bool> sliding,
                   ReadSlidingLayers(json, rule, window > 0, config));
  for (size_t i = 0; i < sliding.size(); ++i) {
    if (!sliding[i]) continue;
    AttentionConfig& attention = config.layers[i].attention();
    if (window > 0) attention.mask = kernels::Band::SlidingWindow(static_cast<int32_t>(window));
    if (rule.rope >= 0) attention.rope = rule.rope;
  }
  return absl::OkStatus();
}

absl::Status ReadLaterLayersWindows(const Json& json, ModelConfig& config) {
  const auto slides = [&json](int layer) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const int64_t first, json["max_window_layers"].IntOr(28, 0, kMaxPositions));
    return layer >= first;
  };
  return ReadWindows(json, {.when = WindowRule::When::kBySwitch, .slides = slides}, config);
}

}  // namespace sardine::model
