#pragma once

#include "server/api/route.h"

namespace sardine::api::vllm {

// POST /classify.
void Classify(FieldReader& fields, RequestContext& context);

// POST /pooling, for the tasks token_classify and classify.
void Pooling(FieldReader& fields, RequestContext& context);

}  // namespace sardine::api::vllm
