// The fields that /v1/completions and /v1/chat/completions have in common.
#pragma once

#include "server/api/generation.h"
#include "server/api/openai/token_fields.h"

namespace sardine::api::openai {

struct CommonFields {
  Generation generation;          // With no prompts.
  bool include_usage = false;     // Whether a stream ends with a chunk of usage.
  bool continuous_usage = false;  // Whether each of its chunks has the usage so far.
  TokenFields tokens;
};

// Errors are left in `fields`. `names` learns which name the client has for max_tokens.
CommonFields ReadCommonFields(FieldReader& fields, FieldNames& names);

}  // namespace sardine::api::openai
