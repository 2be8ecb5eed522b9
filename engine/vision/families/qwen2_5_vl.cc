// Qwen2.5-VL: most layers attend within windows.
#include "engine/model/config_values.h"
#include "engine/vision/families/families.h"

namespace sardine::vision {
namespace {

absl::Status ReadQwenWindows(const Json& vision, TowerConfig& tower) {
  const Json size = vision["window_size"];
  const int token = tower.merge * tower.patch.side;
  ASSIGN_OR_RETURN(const int pixels, size.IntOr(112, 1, model::kMaxWidth));
  tower.window = pixels / token;
  if (tower.window == 0) {
    return Invalid(size.Where(), " (", pixels, ") must hold a token of ", token, " pixels");
  }
  tower.windowed.assign(tower.layers, true);
  const Json full = vision["fullatt_block_indexes"];
  for (const int layer : {7, 15, 23, 31}) {
    if (full.IsNull() && layer < tower.layers) tower.windowed[layer] = false;
  }
  return full.ForEach([&tower](const Json& index) -> absl::Status {
    ASSIGN_OR_RETURN(const int layer, index.Int(0, model::kMaxCount));
    if (layer < tower.layers) tower.windowed[layer] = false;
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status ReadQwen25VlTower(const Json& json, TowerConfig& tower) {
  const Json vision = json["vision_config"];
  const TowerDefaults defaults = {.width = 3584,
                                  .intermediate = 3420,
                                  .layers = 32,
                                  .heads = 16,
                                  .patch = 14,
                                  .activation = "silu"};
  RETURN_IF_ERROR(ReadQwenTower(vision, defaults, tower));
  tower.patch.bias = false;
  tower.norms = {.epsilon = 1e-6F};
  tower.names.up = {"mlp.gate_proj", "mlp.up_proj"};
  tower.names.down = "mlp.down_proj";
  tower.mergers = {{.after_layer = tower.layers - 1,
                    .patch_norm = MergerNorm{"merger.ln_q", tower.norms},
                    .hidden = "merger.mlp.0",
                    .output = "merger.mlp.2",
                    .bias = true}};
  return ReadQwenWindows(vision, tower);
}

}  // namespace sardine::vision
