// Qwen3-VL, whose earlier layers have mergers too, and Qwen3.5, whose do not.
#include <cmath>

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"
#include "engine/vision/families/families.h"

namespace sardine::vision {
namespace {

MergerConfig Qwen3Merger(const std::string& name, int after_layer) {
  return {.after_layer = after_layer,
          .hidden = name + ".linear_fc1",
          .output = name + ".linear_fc2",
          .bias = true};
}

absl::Status ReadQwen3Tower(const Json& vision, TowerConfig& tower) {
  const TowerDefaults defaults = {
      .width = 1152, .intermediate = 4304, .layers = 27, .heads = 16, .patch = 16};
  RETURN_IF_ERROR(ReadQwenTower(vision, defaults, tower));
  tower.norms = {.epsilon = 1e-6F, .centered = true, .bias = true};
  tower.names.up = {"mlp.linear_fc1"};
  tower.names.down = "mlp.linear_fc2";
  const Json size = vision["num_position_embeddings"];
  ASSIGN_OR_RETURN(const int entries, size.IntOr(2304, 1, kMaxTableSide * kMaxTableSide));
  const auto side = static_cast<int>(std::sqrt(entries));
  if (side * side != entries) return Invalid(size.Where(), " (", entries, ") must be a square");
  tower.positions = {PositionConfig::Kind::kBilinear, side};
  tower.mergers = {Qwen3Merger("merger", tower.layers - 1)};
  tower.mergers[0].patch_norm = {"merger.norm", tower.norms};
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadQwen3VlTower(const Json& json, TowerConfig& tower) {
  const Json vision = json["vision_config"];
  RETURN_IF_ERROR(ReadQwen3Tower(vision, tower));
  const Json indexes = vision["deepstack_visual_indexes"];
  std::vector<int> layers;
  if (indexes.IsNull()) layers = {8, 16, 24};
  RETURN_IF_ERROR(indexes.ForEach([&layers](const Json& index) -> absl::Status {
    ASSIGN_OR_RETURN(layers.emplace_back(), index.Int(0, model::kMaxCount));
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i] >= tower.layers || (i > 0 && layers[i] <= layers[i - 1])) {
      return Invalid(indexes.Where(), " must rise, and stay below the depth of ", tower.layers);
    }
    const std::string name = Cat("deepstack_merger_list.", i);
    tower.mergers.push_back(Qwen3Merger(name, layers[i]));
    tower.mergers.back().token_norm = {name + ".norm", tower.norms};
  }
  return absl::OkStatus();
}

absl::Status ReadQwen35Tower(const Json& json, TowerConfig& tower) {
  const Json vision = json["vision_config"];
  RETURN_IF_ERROR(model::RefuseSettings(vision, {{{"deepstack_visual_indexes", ""}}}));
  return ReadQwen3Tower(vision, tower);
}

}  // namespace sardine::vision
