// Each family reads its config.json into a TowerConfig, whose `hidden` is set already.
#pragma once

#include <string_view>

#include "engine/vision/tower_config.h"

namespace sardine::vision {

absl::Status ReadGemma3Tower(const Json& json, TowerConfig& tower);
absl::Status ReadGemma4Tower(const Json& json, TowerConfig& tower);
absl::Status ReadIdefics3Tower(const Json& json, TowerConfig& tower);
absl::Status ReadQwen25VlTower(const Json& json, TowerConfig& tower);
absl::Status ReadQwen35Tower(const Json& json, TowerConfig& tower);
absl::Status ReadQwen3VlTower(const Json& json, TowerConfig& tower);

// What several families share. `vision` is the config's vision_config.

inline constexpr int kMaxPatchSide = 128;
inline constexpr int kMaxMerge = 16;
inline constexpr int kMaxTableSide = 1 << 10;

// What transformers takes for a key that a config leaves out.
struct TowerDefaults {
  int width = 0;
  int intermediate = 0;
  int layers = 0;
  int heads = 0;
  int patch = 0;
  std::string_view activation = "gelu_pytorch_tanh";
};

// All but the mergers and the bases.
absl::Status ReadSiglip(const Json& vision, const TowerDefaults& defaults, TowerConfig& tower);
// The same, and the merge, but no norms and nothing of the MLP's names.
absl::Status ReadQwenTower(const Json& vision, const TowerDefaults& defaults, TowerConfig& tower);
// After the heads have been read.
absl::Status ReadRotation(const Json& vision, Rotation rotation, double theta, TowerConfig& tower);

}  // namespace sardine::vision
