// What Llama and the decoders that descend from it read alike.
#pragma once

#include <string_view>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/rope_config.h"

namespace sardine::model {

enum class Bias { kNever, kQkvAlways, kAttentionByConfig, kAllByConfig };

// How a family differs, and what it does where its config is silent.
struct LlamaLike {
  // A config must give those that are 0 here.
  struct Sizes {
    int vocabulary = 0;
    int hidden = 0;
    int intermediate = 0;
    int layers = 0;
    int heads = 0;
  };

  // Keys that change the answer in some families, and that this one reads. The rest are refused.
  std::vector<std::string_view> own_keys;
  Sizes sizes;
  int kv_heads = 0;  // 0 for as many as there are heads.
  int head_dim = 0;  // 0 for the width divided among the heads.
  std::string_view head_dim_key = "head_dim";
  int max_positions = 32768;
  RopeKeys rope;
  double epsilon = 1e-6;
  std::string_view epsilon_key = "rms_norm_eps";
  Bias bias = Bias::kAttentionByConfig;
  bool qk_norm = false;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
  bool tied = false;
};

// Gives layers that are all alike: full attention with ropes[0], and a gated MLP.
absl::Status ReadLlamaLike(const Json& json, const LlamaLike& family, ModelConfig& config);

// For a model in which no layer rotates. All must still attend.
void RemoveRope(ModelConfig& config);

// Adds another rotation to those of a config that ReadLlamaLike has read.
absl::Status AddRope(const Json& json, const LlamaLike& family, const RopeKeys& keys,
                     ModelConfig& config);

}  // namespace sardine::model
