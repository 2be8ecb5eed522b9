// Each layer is one of Mamba-2, attention without RoPE, an MLP and experts.
#include <array>

#include "engine/model/config_values.h"
#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/hybrid.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

constexpr kernels::Routing kNemotronRouting = {
    .chosen = 2, .renormalize = true, .sigmoid = true, .epsilon = 1e-20F};

// A character for each layer: M, *, - or E.
absl::StatusOr<std::string> ReadPattern(const Json& json) {
  static constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, char>>({{"linear_attention", 'M'},
                                                        {"mamba", 'M'},
                                                        {"full_attention", '*'},
                                                        {"attention", '*'},
                                                        {"mlp", '-'},
                                                        {"moe", 'E'}});
  const Json list = Either(json, "layer_types", "layers_block_type");
  const Json given = list.IsNull() ? json["hybrid_override_pattern"] : list;
  ASSIGN_OR_RETURN(std::string pattern, list.IsNull() ? given.String() : std::string());
  RETURN_IF_ERROR(list.ForEach([&](const Json& type) {
    const auto* found = std::ranges::find(kTypes, type.String().value_or(""),
                                          &std::pair<std::string_view, char>::first);
    if (found == kTypes.end()) {
      return Unsupported(type.Where(), " = ", type.Brief(), " is not supported");
    }
    pattern += found->second;
    return absl::OkStatus();
  }));
  const bool known = pattern.find_first_not_of("M*-E") == std::string::npos;
  if (known && !pattern.empty() && pattern.size() <= kMaxCount) return pattern;
  return Invalid(given.Where(), " must name 1 to ", kMaxCount, " layers, each M, *, - or E");
}

absl::StatusOr<ScanConfig> ReadNemotronMamba(const Json& json) {
  ScanConfig scan = {{kernels::ScanRule::kMamba2, /*heads=*/128, /*key_heads=*/8, /*key_dim=*/128,
                      /*value_dim=*/64}};
  RETURN_IF_ERROR(ReadScan(
      {json["mamba_num_heads"], Either(json, "mamba_n_groups", "n_groups"), json["ssm_state_size"],
       json["mamba_head_dim"], Either(json, "mamba_d_conv", "conv_kernel")},
      scan));
  ASSIGN_OR_RETURN(scan.convolution.bias,
                   Either(json, "mamba_conv_bias", "use_conv_bias").BoolOr(true));
  ASSIGN_OR_RETURN(scan.bias, json["use_bias"].BoolOr(false));
  RETURN_IF_ERROR(CheckConvolutionActivation(json["mamba_hidden_act"]));
  RETURN_IF_ERROR(CheckStepLimits(Either(json, "mamba_dt_limit", "time_step_limit")));
  return scan;
}

absl::StatusOr<ExpertsConfig> ReadNemotronExperts(const Json& json, const DenseConfig& mlp) {
  ExpertsConfig experts = {.count = 8,
                           .routing = kNemotronRouting,
                           .routing_bias = true,
                           .activation = mlp.activation,
                           .gated = false,
                           .bias = mlp.bias};
  RETURN_IF_ERROR(ReadDeepSeekRouter(json, experts));
  ASSIGN_OR_RETURN(experts.intermediate, json["moe_intermediate_size"].IntOr(7688, 1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.shared,
                   json["moe_shared_expert_intermediate_size"].IntOr(7688, 1, kMaxWidth));
  ASSIGN_OR_RETURN(experts.latent, json["moe_latent_size"].IntOr(0, 1, kMaxWidth));
  return experts;
}

TensorNames NemotronNames() {
  return {.bases = {"backbone.", "model."},
          .embedding = "embeddings",
          .final_norm = "norm_f",
          .norms = {"norm"},
          .qkv = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"},
          .output = "mixer.o_proj",
          .up = {"mixer.up_proj"},
          .down = "mixer.down_proj",
          .experts = {.router = "mixer.gate",
                      .routing_bias = "mixer.gate.e_score_correction_bias",
                      .each = "mixer.experts.",
                      .parts = {"up_proj", "", "down_proj"},
                      .stacks = {"mixer.experts.up_proj", "", "mixer.experts.down_proj"},
                      .shared_up = {"mixer.shared_experts.up_proj"},
                      .shared_down = "mixer.shared_experts.down_proj",
                      .latent = {"mixer.fc1_latent_proj", "mixer.fc2_latent_proj"}},
          .recurrent = {.inputs = {"mixer.in_proj"},
                        .convolution = "mixer.conv1d",
                        .norm = "mixer.norm",
                        .output = "mixer.out_proj",
                        .rate = "mixer.A_log",
                        .step_bias = "mixer.dt_bias",
                        .skip = "mixer.D"}};
}

absl::Status ReadNemotronH(const Json& json, ModelConfig& config) {
  config.names = NemotronNames();
  ASSIGN_OR_RETURN(const std::string pattern, ReadPattern(json));
  const LlamaLike family = {.sizes = {.intermediate = 21504, .layers = 1},
                            .kv_heads = 8,
                            .head_dim = 128,
                            .max_positions = 4096,
                            .epsilon = 1e-5,
                            .epsilon_key = "layer_norm_epsilon",
                            .bias = Bias::kNever,
                            .activation_key = "mlp_hidden_act",
                            .activation = "relu2"};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  RemoveRope(config);
  const AttentionConfig attention = config.layers[0].attention();
  DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  mlp.gated = false;
  ASSIGN_OR_RETURN(mlp.bias, json["mlp_bias"].BoolOr(false));
  config.layers.clear();
  std::vector<bool> recurrent;
  for (const char kind : pattern) {
    LayerConfig& layer = config.layers.emplace_back(std::monostate(), std::monostate());
    recurrent.push_back(kind == 'M');
    if (kind == '*') layer.mixer = attention;
    if (kind == '-') layer.feed_forward = mlp;
    if (kind != 'E') continue;
    ASSIGN_OR_RETURN(layer.feed_forward, ReadNemotronExperts(json, mlp));
  }
  ASSIGN_OR_RETURN(const ScanConfig scan, ReadNemotronMamba(json));
  return UseRecurrentLayers(json, recurrent, scan, config);
}

absl::Status ReadNemotronHGguf(GgufModel& gguf) {
  constexpr kernels::Activation kSquare = kernels::Activation::kReluSquared;
  RETURN_IF_ERROR(ReadGgufLike({.rotates = false, .gated = false, .activation = kSquare}, gguf));
  gguf.config.names.norms = {"attn_norm"};
  if (gguf.AnyLayerHas("ffn_gate_inp.weight")) {
    RETURN_IF_ERROR(ReadGgufExperts(
        {.routing = kNemotronRouting, .activation = kSquare, .gated = false}, gguf));
  }
  gguf.keys.Skip("expert_");  // The converter writes some whether there are experts or not.
  RETURN_IF_ERROR(ReadGgufScan({{kernels::ScanRule::kMamba2}}, gguf));
  for (size_t i = 0; i < gguf.config.layers.size(); ++i) {
    LayerConfig& layer = gguf.config.layers[i];
    if (layer.recurrent() || gguf.LayerHas(i, "attn_output.weight")) {
      layer.feed_forward = std::monostate();
    } else {
      layer.mixer = std::monostate();
    }
  }
  return absl::OkStatus();
}

}  // namespace

const Family kNemotronH = {.type = "nemotron_h",
                           .class_prefix = "NemotronH",
                           .read = ReadNemotronH,
                           .ignores_auto_map = true,
                           .gguf_architecture = "nemotron_h nemotron_h_moe",
                           .read_gguf = ReadNemotronHGguf};

}  // namespace sardine::model
