// The tokenizer's routes, which vLLM added to OpenAI's.
#pragma once

#include "server/api/route.h"

namespace sardine::api::openai {

// POST /tokenize
void Tokenize(FieldReader& fields, RequestContext& context);
// POST /detokenize
void Detokenize(FieldReader& fields, RequestContext& context);
// GET /tokenizer_info
absl::StatusOr<std::string> TokenizerInfo(const GetRequest& request);

}  // namespace sardine::api::openai
