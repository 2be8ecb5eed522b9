// Gemma 3: SigLIP, a mean over each square, a norm and one product.
#include <cmath>

#include "base/status.h"
#include "engine/model/unsupported_settings.h"
#include "engine/vision/families/families.h"

namespace sardine::vision {

absl::Status ReadGemma3Tower(const Json& json, TowerConfig& tower) {
  const Json vision = json["vision_config"];
  RETURN_IF_ERROR(model::RefuseSettings(vision, {{{"model_type", R"("siglip_vision_model")"}}}));
  const TowerDefaults defaults = {
      .width = 768, .intermediate = 3072, .layers = 12, .heads = 12, .patch = 16};
  RETURN_IF_ERROR(ReadSiglip(vision, defaults, tower));
  const Json count = json["mm_tokens_per_image"];
  ASSIGN_OR_RETURN(const int tokens, count.IntOr(256, 1, kMaxTableSide * kMaxTableSide));
  const auto side = static_cast<int>(std::sqrt(tokens));
  tower.merge = tower.positions.side / side;
  if (side * side != tokens || tower.positions.side % side != 0 || tower.merge > kMaxMerge) {
    return Invalid(count.Where(), " (", tokens, ") must cut a picture of ", tower.positions.side,
                   " patches on a side into equal squares of up to ", kMaxMerge);
  }
  tower.names.bases = {"vision_tower.vision_model.", "model.vision_tower.vision_model.",
                       "vision_tower.", "model.vision_tower."};
  tower.names.merger_bases = {"multi_modal_projector.", "model.multi_modal_projector."};
  tower.names.unused = "head.";
  const model::NormConfig own = {.epsilon = tower.norms.epsilon, .adds_one = true};
  tower.mergers = {{.after_layer = tower.layers - 1,
                    .patch_norm = MergerNorm{"post_layernorm", tower.norms, /*in_tower=*/true},
                    .pools = true,
                    .token_norm = MergerNorm{"mm_soft_emb_norm", own},
                    .output = "mm_input_projection_weight",
                    .transposed = true}};
  return absl::OkStatus();
}

}  // namespace sardine::vision
