#include "engine/vision/families/families.h"

#include <algorithm>
#include <array>

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::vision {
namespace {

struct TowerFamily {
  std::string_view type;
  absl::Status (*read)(const Json& json, TowerConfig& tower);
};

constexpr auto kTowerFamilies = std::to_array<TowerFamily>({
    {"gemma3", ReadGemma3Tower},
    {"gemma4", ReadGemma4Tower},
    {"idefics3", ReadIdefics3Tower},
    {"qwen2_5_vl", ReadQwen25VlTower},
    {"qwen3_5", ReadQwen35Tower},
    {"qwen3_5_moe", ReadQwen35Tower},
    {"qwen3_vl", ReadQwen3VlTower},
    {"qwen3_vl_moe", ReadQwen3VlTower},
    {"smolvlm", ReadIdefics3Tower},
});

struct SizeKeys {
  Json layers;
  Json heads;
};

absl::Status ReadSizes(const Json& vision, const SizeKeys& keys, const TowerDefaults& defaults,
                       TowerConfig& tower) {
  constexpr int64_t kMaxTowerWidth = 1 << 16;
  ASSIGN_OR_RETURN(tower.width, vision["hidden_size"].IntOr(defaults.width, 1, kMaxTowerWidth));
  ASSIGN_OR_RETURN(tower.intermediate,
                   vision["intermediate_size"].IntOr(defaults.intermediate, 1, model::kMaxWidth));
  ASSIGN_OR_RETURN(tower.layers, keys.layers.IntOr(defaults.layers, 1, model::kMaxCount));
  ASSIGN_OR_RETURN(tower.heads, keys.heads.IntOr(defaults.heads, 1, model::kMaxCount));
  tower.kv_heads = tower.heads;
  tower.head_dim = tower.width / tower.heads;
  if (tower.width % (2 * tower.heads) != 0 || tower.head_dim > model::kMaxCount) {
    return Invalid(keys.heads.Where(), " (", tower.heads, ") must cut the width (", tower.width,
                   ") into heads of an even size up to ", model::kMaxCount);
  }
  tower.attention_scale = model::UsualScale(tower.head_dim);
  ASSIGN_OR_RETURN(tower.patch.side, vision["patch_size"].IntOr(defaults.patch, 1, kMaxPatchSide));
  ASSIGN_OR_RETURN(tower.activation,
                   model::ReadActivation(vision["hidden_act"], defaults.activation));
  return model::RefuseSettings(vision,
                               {{{"num_channels", "3"}, {"in_channels", "3"}, {"in_chans", "3"}}});
}

}  // namespace

absl::Status ReadSiglip(const Json& vision, const TowerDefaults& defaults, TowerConfig& tower) {
  RETURN_IF_ERROR(ReadSizes(vision, {vision["num_hidden_layers"], vision["num_attention_heads"]},
                            defaults, tower));
  tower.norms = {.centered = true, .bias = true};
  ASSIGN_OR_RETURN(tower.norms.epsilon, model::ReadEpsilon(vision["layer_norm_eps"], 1e-6));
  const int side = tower.patch.side;
  ASSIGN_OR_RETURN(const int pixels, vision["image_size"].IntOr(224, side, side * kMaxTableSide));
  tower.positions = {PositionConfig::Kind::kNearest, pixels / side};
  return absl::OkStatus();
}

absl::Status ReadQwenTower(const Json& vision, const TowerDefaults& defaults, TowerConfig& tower) {
  const SizeKeys keys = {model::Either(vision, "num_hidden_layers", "depth"),
                         model::Either(vision, "num_attention_heads", "num_heads")};
  RETURN_IF_ERROR(ReadSizes(vision, keys, defaults, tower));
  RETURN_IF_ERROR(
      vision["head_dim"].IntOr(tower.head_dim, tower.head_dim, tower.head_dim).status());
  RETURN_IF_ERROR(ReadRotation(vision, Rotation::kLinesFirst, 1e4, tower));
  ASSIGN_OR_RETURN(tower.patch.frames, vision["temporal_patch_size"].IntOr(2, 1, 8));
  ASSIGN_OR_RETURN(tower.merge, vision["spatial_merge_size"].IntOr(2, 1, kMaxMerge));
  const Json outputs = vision["out_hidden_size"];
  ASSIGN_OR_RETURN(const int64_t hidden, outputs.IntOr(3584, 1, model::kMaxWidth));
  if (hidden != tower.hidden) {
    return Invalid(outputs.Where(), " (", hidden, ") must be the language model's width (",
                   tower.hidden, ")");
  }
  tower.names = {.bases = {"model.visual.", "visual."},
                 .merger_bases = {"model.visual.", "visual."},
                 .patches = "patch_embed.proj",
                 .positions = "pos_embed.weight",
                 .layers = "blocks.",
                 .norms = {"norm1", "", "norm2", ""},
                 .qkv = {"attn.qkv"},
                 .output = "attn.proj"};
  return absl::OkStatus();
}

absl::Status ReadRotation(const Json& vision, Rotation rotation, double theta, TowerConfig& tower) {
  const Json rope = vision[vision["rope_scaling"].IsNull() ? "rope_parameters" : "rope_scaling"];
  const Json type = model::Either(rope, "rope_type", "type");
  ASSIGN_OR_RETURN(const std::string name, type.StringOr("axial"));
  if (name != "axial" && name != "default") {
    return Unsupported(type.Where(), " = ", type.Brief(), " is not supported");
  }
  for (const Json& settings : {vision, rope}) {
    RETURN_IF_ERROR(model::RefuseSettings(settings, {{{"partial_rotary_factor", "1"}}}));
  }
  if (tower.head_dim % 4 != 0) {
    return Invalid(vision.Where(), " gives heads of size ", tower.head_dim,
                   ", and their rotation needs a multiple of 4");
  }
  tower.rotation = rotation;
  ASSIGN_OR_RETURN(tower.theta, model::ReadPositive(
                                    (rope.Has("rope_theta") ? rope : vision)["rope_theta"], theta));
  return absl::OkStatus();
}

absl::StatusOr<TowerConfig> ReadTowerConfig(const Json& json, int hidden) {
  const Json value = json["model_type"];
  ASSIGN_OR_RETURN(const std::string type, value.String());
  const auto* family = std::ranges::find(kTowerFamilies, type, &TowerFamily::type);
  if (family == kTowerFamilies.end()) {
    return Unsupported(value.Where(), " = ", Quote(type), " has no vision tower that is supported");
  }
  const Json vision = json["vision_config"];
  if (!vision.IsObject()) return Invalid(vision.Where(), " must be an object");
  TowerConfig tower = {.hidden = hidden};
  RETURN_IF_ERROR(family->read(json, tower));
  return tower;
}

}  // namespace sardine::vision
