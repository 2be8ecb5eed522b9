// The members of a reply that give tokens by their ids, as vLLM writes them.
#pragma once

#include <cmath>
#include <span>
#include <string>

#include "base/json_writer.h"
#include "engine/text/tokenizer.h"
#include "server/service/types.h"

namespace sardine::api::openai {

struct TokenFields {
  bool ids = false;              // return_token_ids
  bool names_as_ids = false;     // return_tokens_as_token_ids
  bool prompt_logprobs = false;  // Whether there are any.
};

// JSON has no infinity, and this is OpenAI's stand-in.
inline double FiniteLogprob(float logprob) { return std::isfinite(logprob) ? logprob : -9999; }

// What stands for a token's text under `names_as_ids`.
std::string NameById(int32_t token);

// The member `token_ids`.
void WriteTokenIds(std::span<const kernels::SampledToken> tokens, JsonWriter& json);

// Those of the members `prompt_token_ids` and `prompt_logprobs` that `fields` asks for.
void WritePromptReport(const service::PromptReport& report, const TokenFields& fields,
                       const text::Tokenizer& tokenizer, JsonWriter& json);

}  // namespace sardine::api::openai
