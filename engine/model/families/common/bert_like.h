// What the encoders read alike.
#pragma once

#include "base/json.h"
#include "engine/model/config.h"

namespace sardine::model {

// Gives layers in which every token sees every other and none is rotated, with a gated MLP, layer
// norms and no biases.
absl::Status ReadEncoderSizes(const Json& json, ModelConfig& config);

// All of BERT. Positions are counted on from `config.padding_id`, if the caller has set one.
absl::Status ReadBertLike(const Json& json, ModelConfig& config);

}  // namespace sardine::model
