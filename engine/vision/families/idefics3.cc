// SmolVLM and Idefics3: SigLIP, a pixel shuffle and one product.
#include "base/status.h"
#include "engine/vision/families/families.h"

namespace sardine::vision {

absl::Status ReadIdefics3Tower(const Json& json, TowerConfig& tower) {
  const TowerDefaults defaults = {
      .width = 1152, .intermediate = 3072, .layers = 12, .heads = 16, .patch = 32};
  RETURN_IF_ERROR(ReadSiglip(json["vision_config"], defaults, tower));
  ASSIGN_OR_RETURN(tower.merge, json["scale_factor"].IntOr(2, 1, kMaxMerge));
  tower.names.bases = {"model.vision_model.", "vision_model."};
  tower.names.merger_bases = {"model.connector.", "connector."};
  tower.mergers = {{.after_layer = tower.layers - 1,
                    .patch_norm = MergerNorm{"post_layernorm", tower.norms, /*in_tower=*/true},
                    .output = "modality_projection.proj"}};
  return absl::OkStatus();
}

}  // namespace sardine::vision
