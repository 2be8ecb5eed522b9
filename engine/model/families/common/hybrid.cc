#include "engine/model/families/common/hybrid.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/model/config_values.h"
#include "engine/model/unsupported_settings.h"

namespace sardine::model {

absl::StatusOr<std::vector<bool>> ReadRecurrentLayers(const Json& types, size_t layers,
                                                      std::span<const std::string_view> names) {
  std::vector<bool> recurrent;
  RETURN_IF_ERROR(types.ForEach([&](const Json& type) {
    const std::string name = type.String().value_or("");
    recurrent.push_back(std::ranges::count(names, name) > 0);
    if (recurrent.back() || name == "full_attention" || name == "attention")
      return absl::OkStatus();
    return Unsupported(type.Where(), " = ", type.Brief(), " is not supported");
  }));
  if (recurrent.size() == layers) return recurrent;
  return Invalid(types.Where(), " has ", types.size(), " entries for ", layers, " layers");
}

absl::Status UseRecurrentLayers(const Json& json, const std::vector<bool>& recurrent,
                                const MixerConfig& mixer, ModelConfig& config) {
  for (size_t i = 0; i < recurrent.size(); ++i) {
    if (recurrent[i]) config.layers[i].mixer = mixer;
  }
  ASSIGN_OR_RETURN(const bool may_slide, json["use_sliding_window"].BoolOr(true));
  return may_slide ? RefuseSettings(json, {{{"sliding_window", ""}}}) : absl::OkStatus();
}

absl::Status ReadScan(const ScanKeys& keys, ScanConfig& scan) {
  kernels::ScanShape& shape = scan.shape;
  ASSIGN_OR_RETURN(shape.heads, keys.heads.IntOr(shape.heads, 1, kMaxCount));
  ASSIGN_OR_RETURN(shape.key_heads, keys.key_heads.IntOr(shape.key_heads, 1, kMaxCount));
  ASSIGN_OR_RETURN(shape.key_dim, keys.key_dim.IntOr(shape.key_dim, 1, kernels::kMaxScanKeyDim));
  ASSIGN_OR_RETURN(shape.value_dim, keys.value_dim.IntOr(shape.value_dim, 1, kMaxCount));
  ASSIGN_OR_RETURN(scan.convolution.taps, keys.taps.IntOr(4, 2, kernels::kMaxTaps));
  if (shape.heads % shape.key_heads == 0) return absl::OkStatus();
  return Invalid(keys.key_heads.Where(), " (", shape.key_heads, ") must divide the ", shape.heads,
                 " heads of a recurrent layer");
}

absl::Status CheckConvolutionActivation(const Json& activation) {
  ASSIGN_OR_RETURN(const kernels::Activation kind, ReadActivation(activation, "silu"));
  if (kind == kernels::Activation::kSilu) return absl::OkStatus();
  return Unsupported(activation.Where(), " = ", activation.Brief(),
                     " is not supported in a recurrent layer, which takes silu");
}

// transformers 5 writes infinity as an object.
absl::Status CheckStepLimits(const Json& limits) {
  const std::string text = absl::StrReplaceAll(
      limits.Brief(), {{R"({"__float__":"Infinity"})", "Infinity"}, {"[0.0,", "[0,"}});
  if (limits.IsNull() || text == "[0,Infinity]") return absl::OkStatus();
  return Unsupported(limits.Where(), " = ", limits.Brief(), " is not supported");
}

absl::Status ReadGgufScan(ScanConfig scan, GgufModel& gguf) {
  GgufKeys& keys = gguf.keys;
  const ScanKeys sizes = {.heads = keys["ssm.time_step_rank"],
                          .key_heads = keys["ssm.group_count"],
                          .key_dim = keys["ssm.state_size"],
                          .taps = keys["ssm.conv_kernel"]};
  for (const Json& size : {sizes.heads, sizes.key_heads, sizes.key_dim}) {
    RETURN_IF_ERROR(size.Number().status());
  }
  RETURN_IF_ERROR(ReadScan(sizes, scan));
  const int heads = scan.shape.heads;
  const Json width = keys["ssm.inner_size"];
  ASSIGN_OR_RETURN(const int values, width.Int(heads, heads * kMaxCount));
  if (values % heads != 0) return Invalid(width.Where(), " must be a multiple of ", heads);
  scan.shape.value_dim = values / heads;
  scan.convolution.bias = gguf.AnyLayerHas("ssm_conv1d.bias");
  scan.bias = gguf.AnyLayerHas("ssm_out.bias");
  gguf.config.names.recurrent = {.inputs = {"ssm_in"},
                                 .convolution = "ssm_conv1d",
                                 .norm = "ssm_norm",
                                 .output = "ssm_out",
                                 .rate = "ssm_a",
                                 .step_bias = "ssm_dt.bias",
                                 .skip = "ssm_d",
                                 .rate_is_log = false};
  for (size_t i = 0; i < gguf.config.layers.size(); ++i) {
    if (gguf.LayerHas(i, "ssm_out.weight")) gguf.config.layers[i].mixer = scan;
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
