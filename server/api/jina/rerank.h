#pragma once

#include "server/api/route.h"

namespace sardine::api::jina {

// POST /v1/rerank, in Jina's shape, as vLLM has it.
void Rerank(FieldReader& fields, RequestContext& context);

}  // namespace sardine::api::jina
