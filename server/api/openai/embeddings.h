#pragma once

#include "server/api/route.h"

namespace sardine::api::openai {

// POST /v1/embeddings
void Embeddings(FieldReader& fields, RequestContext& context);

}  // namespace sardine::api::openai
