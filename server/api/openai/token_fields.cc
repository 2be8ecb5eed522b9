#include "server/api/openai/token_fields.h"

#include "base/status.h"

namespace sardine::api::openai {

std::string NameById(int32_t token) { return Cat("token_id:", token); }

void WriteTokenIds(std::span<const kernels::SampledToken> tokens, JsonWriter& json) {
  json.Key("token_ids").BeginArray();
  for (const kernels::SampledToken& sampled : tokens) json.Int(sampled.token);
  json.EndArray();
}

void WritePromptReport(const service::PromptReport& report, const TokenFields& fields,
                       const text::Tokenizer& tokenizer, JsonWriter& json) {
  if (fields.ids) {
    json.Key("prompt_token_ids").BeginArray();
    for (const int32_t id : report.ids) json.Int(id);
    json.EndArray();
  }
  if (!fields.prompt_logprobs) return;
  const auto write_entry = [&](int32_t token, float logprob, int64_t rank) {
    json.Key(Cat(token)).BeginObject().Key("logprob").Number(FiniteLogprob(logprob));
    json.Key("rank").Int(rank).Key("decoded_token").String(tokenizer.TokenBytes(token)).EndObject();
  };
  json.Key("prompt_logprobs").BeginArray().Null();
  for (const kernels::SampledToken& scored : report.scored) {
    // Clients take the first entry for the prompt's own token.
    json.BeginObject();
    write_entry(scored.token, scored.logprob, scored.rank);
    for (int64_t i = 0; i < std::ssize(scored.top); ++i) {
      const kernels::TokenLogprob& top = scored.top[i];
      if (top.token != scored.token) write_entry(top.token, top.logprob, i + 1);
    }
    json.EndObject();
  }
  json.EndArray();
}

}  // namespace sardine::api::openai
