#pragma once

#include "server/api/route.h"

namespace sardine::api::openai {

// POST /v1/chat/completions
void ChatCompletions(FieldReader& fields, RequestContext& context);

}  // namespace sardine::api::openai
