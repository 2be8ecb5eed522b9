// What the routes for embeddings, reranking and classifying share.
#pragma once

#include <cstdint>

#include "base/json_writer.h"
#include "server/api/field_reader.h"

namespace sardine::api {

// TEI's switch, and vLLM's length.
template <typename Request>
void ReadTruncation(FieldReader& fields, Request& request) {
  request.truncate = fields.Bool(fields.Take("truncate"));
  request.truncate_prompt_tokens = fields.Int(fields.Take("truncate_prompt_tokens"));
}

inline void WritePromptUsage(int64_t tokens, JsonWriter& json) {
  json.Key("usage").BeginObject().Key("prompt_tokens").Int(tokens);
  json.Key("total_tokens").Int(tokens).EndObject();
}

}  // namespace sardine::api
