// How each kind of model reads its config.json. `config` comes with its family, naming and head.
#pragma once

#include "engine/model/config.h"

namespace sardine::model {

// Llama and the decoders that descend from it.
absl::Status ReadLlamaLike(const Json& json, ModelConfig& config);
absl::Status ReadGpt2(const Json& json, ModelConfig& config);
// BERT, RoBERTa and XLM-RoBERTa.
absl::Status ReadBert(const Json& json, ModelConfig& config);
absl::Status ReadModernBert(const Json& json, ModelConfig& config);

}  // namespace sardine::model
