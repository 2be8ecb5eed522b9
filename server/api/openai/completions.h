#pragma once

#include "server/api/route.h"

namespace sardine::api::openai {

// POST /v1/completions
void Completions(FieldReader& fields, RequestContext& context);

}  // namespace sardine::api::openai
