// What the encoders read alike.
#pragma once

#include "base/json.h"
#include "engine/model/families/common/gguf_like.h"

namespace sardine::model {

// What a family calls its settings. The first three may have BERT's names too.
struct EncoderKeys {
  std::string_view hidden = "hidden_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view intermediate = "intermediate_size";
  std::string_view activation = "hidden_act";
};

// Gives layers in which every token sees every other and none is rotated, with a gated MLP, layer
// norms and no biases.
absl::Status ReadEncoderSizes(const Json& json, ModelConfig& config, const EncoderKeys& keys = {});

// All of BERT. Positions are counted on from `config.padding_id`, if the caller has set one.
absl::Status ReadBertLike(const Json& json, ModelConfig& config, const EncoderKeys& keys = {});

// After ReadGgufLike: BERT's norms, and any token types.
absl::Status ReadGgufPostNorms(GgufModel& gguf);

}  // namespace sardine::model
