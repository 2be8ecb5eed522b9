// Cohere's reranking, in the second version of its API.
#pragma once

#include "server/api/request_context.h"
#include "server/http/http_error.h"

namespace sardine::api::cohere {

void Rerank(FieldReader& fields, RequestContext& context);

http::ErrorFormat Errors();

}  // namespace sardine::api::cohere
