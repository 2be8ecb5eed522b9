// Anthropic's Messages API.
#pragma once

#include "server/api/request_context.h"
#include "server/http/http_error.h"

namespace sardine::api::anthropic {

void Messages(FieldReader& fields, RequestContext& context);
void CountTokens(FieldReader& fields, RequestContext& context);

http::ErrorFormat Errors();

}  // namespace sardine::api::anthropic
