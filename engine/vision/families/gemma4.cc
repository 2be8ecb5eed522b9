// Gemma 4: layers like its decoder's, whose products may be clipped, and a mean over each square.
#include <cmath>

#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"
#include "engine/vision/families/families.h"

namespace sardine::vision {
namespace {

absl::Status ReadGemma4Layers(const Json& vision, TowerConfig& tower) {
  using model::kMaxCount;
  RETURN_IF_ERROR(model::RefuseSettings(vision, {{{"attention_bias", "false"}}}));
  ASSIGN_OR_RETURN(tower.width, vision["hidden_size"].IntOr(768, 1, model::kMaxWidth));
  ASSIGN_OR_RETURN(tower.intermediate,
                   vision["intermediate_size"].IntOr(3072, 1, model::kMaxWidth));
  ASSIGN_OR_RETURN(tower.layers, vision["num_hidden_layers"].IntOr(16, 1, kMaxCount));
  ASSIGN_OR_RETURN(tower.heads, vision["num_attention_heads"].IntOr(12, 1, kMaxCount));
  const Json kv_heads = vision["num_key_value_heads"];
  ASSIGN_OR_RETURN(tower.kv_heads, kv_heads.IntOr(12, 1, kMaxCount));
  if (tower.heads % tower.kv_heads != 0) {
    return Invalid(kv_heads.Where(), " (", tower.kv_heads, ") must divide the ", tower.heads,
                   " heads");
  }
  ASSIGN_OR_RETURN(tower.head_dim, vision["head_dim"].IntOr(64, 1, kMaxCount));
  RETURN_IF_ERROR(ReadRotation(vision, Rotation::kHalvesByColumnAndLine, 100, tower));
  ASSIGN_OR_RETURN(tower.norms.epsilon, model::ReadEpsilon(vision["rms_norm_eps"], 1e-6));
  ASSIGN_OR_RETURN(tower.clipped, vision["use_clipped_linears"].BoolOr(false));
  tower.bias = false;
  const Json activation = vision["hidden_activation"];
  ASSIGN_OR_RETURN(tower.activation, model::ReadActivation(activation, "gelu_pytorch_tanh"));
  if (tower.clipped && tower.activation != kernels::Activation::kGeluTanh) {
    return Unsupported(activation.Where(), " = ", activation.Brief(),
                       " is not supported with use_clipped_linears");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadGemma4Tower(const Json& json, TowerConfig& tower) {
  const Json vision = json["vision_config"];
  RETURN_IF_ERROR(ReadGemma4Layers(vision, tower));
  tower.patch = {.channels_last = true, .centered = true, .bias = false};
  ASSIGN_OR_RETURN(tower.patch.side, vision["patch_size"].IntOr(16, 1, kMaxPatchSide));
  tower.positions.kind = PositionConfig::Kind::kByAxis;
  ASSIGN_OR_RETURN(tower.positions.side,
                   vision["position_embedding_size"].IntOr(10240, 1, model::kMaxWidth));
  ASSIGN_OR_RETURN(tower.merge, vision["pooling_kernel_size"].IntOr(3, 1, kMaxMerge));
  tower.names = {.bases = {"model.vision_tower.", "vision_tower."},
                 .merger_bases = {"model.embed_vision.", "embed_vision."},
                 .patches = "patch_embedder.input_proj",
                 .positions = "patch_embedder.position_embedding_table",
                 .norms = {"input_layernorm", "post_attention_layernorm",
                           "pre_feedforward_layernorm", "post_feedforward_layernorm"},
                 .head_norms = {"self_attn.q_norm", "self_attn.k_norm"},
                 .output = "self_attn.o_proj",
                 .up = {"mlp.gate_proj", "mlp.up_proj"},
                 .down = "mlp.down_proj",
                 .matrix = ".linear"};
  tower.mergers = {{.after_layer = tower.layers - 1,
                    .pools = true,
                    .scale = std::sqrt(static_cast<float>(tower.width)),
                    .token_norm = MergerNorm{.config = tower.norms},
                    .output = "embedding_projection"}};
  ASSIGN_OR_RETURN(const bool standardizes, vision["standardize"].BoolOr(false));
  if (standardizes) tower.mergers[0].standardization = {"std_bias", "std_scale"};
  return absl::OkStatus();
}

}  // namespace sardine::vision
