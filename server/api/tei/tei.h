// The routes of Hugging Face's Text Embeddings Inference.
#pragma once

#include <string>

#include "server/api/route.h"

namespace sardine::api::tei {

void Embed(FieldReader& fields, RequestContext& context);
void Rerank(FieldReader& fields, RequestContext& context);
void Predict(FieldReader& fields, RequestContext& context);
absl::StatusOr<std::string> Info(const GetRequest& request);

http::ErrorFormat Errors();

}  // namespace sardine::api::tei
