#pragma once

#include "engine/model/families/common/gguf_like.h"
#include "engine/model/families/common/llama_like.h"

namespace sardine::model {

// ReadLlamaLike, and Granite's four multipliers.
absl::Status ReadGraniteLike(const Json& json, LlamaLike family, ModelConfig& config);

// The same for a GGUF file, with its experts if it has any.
absl::Status ReadGraniteLikeGguf(GgufModel& gguf);

}  // namespace sardine::model
