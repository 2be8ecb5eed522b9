// Granite 4: Mamba-2 in most layers, and an MLP that may have experts beside it.
#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/granite_like.h"
#include "engine/model/families/common/hybrid.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadGraniteMlp(const Json& json, ModelConfig& config) {
  DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  ExpertsConfig experts = {.count = 8,
                           .intermediate = mlp.intermediate,
                           .routing = {.chosen = 2, .renormalize = true},
                           .activation = mlp.activation};
  RETURN_IF_ERROR(ReadExpertCounts(json, "num_local_experts", experts));
  ASSIGN_OR_RETURN(mlp.intermediate, json["shared_intermediate_size"].IntOr(1024, 1, kMaxWidth));
  experts.shared = mlp.intermediate;
  for (LayerConfig& layer : config.layers) {
    layer.feed_forward = mlp;
    if (experts.count > 0) layer.feed_forward = experts;
  }
  TensorNames& names = config.names;
  names.up = {"shared_mlp.input_linear"};
  names.down = "shared_mlp.output_linear";
  names.experts = {.router = "block_sparse_moe.router.layer",
                   .stacks = {"block_sparse_moe.input_linear.weight", "",
                              "block_sparse_moe.output_linear.weight"},
                   .shared_up = names.up,
                   .shared_down = names.down};
  return absl::OkStatus();
}

absl::StatusOr<ScanConfig> ReadGraniteMamba(const Json& json, int hidden) {
  ScanConfig scan = {{kernels::ScanRule::kMamba2, /*heads=*/128, /*key_heads=*/1, /*key_dim=*/256}};
  RETURN_IF_ERROR(ReadScan({.heads = json["mamba_n_heads"],
                            .key_heads = json["mamba_n_groups"],
                            .key_dim = json["mamba_d_state"],
                            .taps = json["mamba_d_conv"]},
                           scan));
  ASSIGN_OR_RETURN(const int64_t expand, json["mamba_expand"].IntOr(2, 1, kMaxCount));
  const int64_t size = expand * hidden / scan.shape.heads;
  if (expand * hidden % scan.shape.heads != 0 || size > kMaxCount) {
    return Invalid(json["mamba_n_heads"].Where(), " must cut mamba_expand * hidden_size (",
                   expand * hidden, ") into equal heads of up to ", kMaxCount);
  }
  scan.shape.value_dim = static_cast<int>(size);
  if (const Json given = json["mamba_d_head"]; given.String().value_or("") != "auto") {
    RETURN_IF_ERROR(given.IntOr(size, size, size).status());
  }
  ASSIGN_OR_RETURN(scan.convolution.bias, json["mamba_conv_bias"].BoolOr(true));
  ASSIGN_OR_RETURN(scan.bias, json["mamba_proj_bias"].BoolOr(false));
  RETURN_IF_ERROR(CheckConvolutionActivation(json["hidden_act"]));
  RETURN_IF_ERROR(CheckStepLimits(json["time_step_limit"]));
  return scan;
}

absl::Status ReadGraniteHybrid(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadGraniteLike(json, {.own_keys = {"num_local_experts"}}, config));
  RETURN_IF_ERROR(ReadGraniteMlp(json, config));
  ASSIGN_OR_RETURN(const std::string positions, json["position_embedding_type"].StringOr("nope"));
  if (positions != "rope") RemoveRope(config);
  ASSIGN_OR_RETURN(const std::vector<bool> recurrent,
                   ReadRecurrentLayers(Either(json, "layers_block_type", "layer_types"),
                                       config.layers.size(), {{"mamba", "linear_attention"}}));
  // Without such layers, Mamba's keys need not make sense.
  ScanConfig scan;
  if (std::ranges::count(recurrent, true) > 0) {
    ASSIGN_OR_RETURN(scan, ReadGraniteMamba(json, config.hidden));
  }
  config.names.recurrent = {.inputs = {"mamba.in_proj"},
                            .convolution = "mamba.conv1d",
                            .norm = "mamba.norm",
                            .output = "mamba.out_proj",
                            .rate = "mamba.A_log",
                            .step_bias = "mamba.dt_bias",
                            .skip = "mamba.D"};
  return UseRecurrentLayers(json, recurrent, scan, config);
}

absl::Status ReadGraniteHybridGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGraniteLikeGguf(gguf));
  if (!gguf.AnyLayerHas("ssm_out.weight")) return absl::OkStatus();
  return ReadGgufScan({{kernels::ScanRule::kMamba2}}, gguf);
}

}  // namespace

const Family kGraniteHybrid = {.type = "granitemoehybrid",
                               .class_prefix = "GraniteMoeHybrid",
                               .read = ReadGraniteHybrid,
                               .gguf_architecture = "granitehybrid granitemoe",
                               .read_gguf = ReadGraniteHybridGguf};

}  // namespace sardine::model
