#include "engine/model/families/common/expert_keys.h"
#include "engine/model/families/common/llama_like.h"
#include "engine/model/families/common/windows.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadMixtral(const Json& json, ModelConfig& config) {
  const LlamaLike family = {.own_keys = {"num_experts", "num_local_experts"},
                            .kv_heads = 8,
                            .max_positions = 131072,
                            .rope = {.default_theta = 1e6},
                            .epsilon = 1e-5,
                            .bias = Bias::kNever};
  RETURN_IF_ERROR(ReadLlamaLike(json, family, config));
  const DenseConfig mlp = std::get<DenseConfig>(config.layers[0].feed_forward);
  ExpertsConfig experts = {.count = 8,
                           .intermediate = mlp.intermediate,
                           .routing = {.chosen = 2, .renormalize = true},
                           .activation = mlp.activation};
  RETURN_IF_ERROR(ReadExpertCounts(json, "num_experts", experts));
  for (LayerConfig& layer : config.layers) {
    if (experts.count > 0) layer.feed_forward = experts;
  }
  config.names.experts = {.router = "block_sparse_moe.gate",
                          .each = "block_sparse_moe.experts.",
                          .parts = {"w1", "w3", "w2"}};
  const WindowRule windows = {
      .when = WindowRule::When::kUnlessNull, .size = 0, .ignores_layer_types = true};
  return ReadWindows(json, windows, config);
}

}  // namespace

const Family kMixtral = {"mixtral", "Mixtral", ReadMixtral};

}  // namespace sardine::model
