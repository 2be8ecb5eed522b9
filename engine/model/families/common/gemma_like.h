#pragma once

#include "engine/model/families/common/gguf_like.h"
#include "engine/model/families/common/llama_like.h"

namespace sardine::model {

// ReadLlamaLike, and what Gemma 2 and 3 have in common: norms around each half of a layer, scaled
// embeddings, and an attention scale of their own. The caller reads `final_logit_softcapping`.
absl::Status ReadGemmaLike(const Json& json, LlamaLike family, ModelConfig& config);

// The same for a GGUF file. It has no key for the scale of attention, which is by the head's size
// except in the 27B model, and that is known by its number of layers.
absl::Status ReadGemmaLikeGguf(bool qk_norm, int layers_of_27b, GgufModel& gguf);

}  // namespace sardine::model
