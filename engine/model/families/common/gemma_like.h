#pragma once

#include "engine/model/families/common/llama_like.h"

namespace sardine::model {

// ReadLlamaLike, and what Gemma 2 and 3 have in common: norms around each half of a layer, scaled
// embeddings, and an attention scale of their own. The caller reads `final_logit_softcapping`.
absl::Status ReadGemmaLike(const Json& json, LlamaLike family, ModelConfig& config);

}  // namespace sardine::model
