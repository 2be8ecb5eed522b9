#include "server/api/openai/completion_logprobs.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/utf8.h"
#include "server/api/openai/token_fields.h"

namespace sardine::api::openai {
namespace {

// After any text, so that a leading space counts, as it does in the output.
text::Detokenizer AfterText(const text::Tokenizer& tokenizer, bool skip_special_tokens) {
  const std::vector<int32_t> text =
      tokenizer.Encode("a", {.add_special_tokens = false}).value_or(std::vector<int32_t>());
  return {tokenizer, text, skip_special_tokens};
}

}  // namespace

CompletionLogprobs::CompletionLogprobs(const text::Tokenizer& tokenizer, bool names_as_ids,
                                       bool skip_special_tokens)
    : tokenizer_(tokenizer),
      names_as_ids_(names_as_ids),
      output_(AfterText(tokenizer, skip_special_tokens)) {}

// A part of a character is spelled as OpenAI spells it, since U+FFFD would make many keys alike.
std::string CompletionLogprobs::NameOf(int32_t token) const {
  if (names_as_ids_) return NameById(token);
  const std::string_view bytes = tokenizer_.TokenBytes(token);
  if (IsValidUtf8(bytes)) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) {
    name += Cat("\\x", absl::Hex(static_cast<unsigned char>(byte), absl::kZeroPad2));
  }
  return name;
}

// The best tokens, and the one that was drawn. Of two that are spelled alike, the likelier stays.
void CompletionLogprobs::WriteTop(const kernels::SampledToken& sampled, JsonWriter& json) const {
  std::vector<std::string> names;
  const auto add = [&](int32_t token, float logprob) {
    std::string name = NameOf(token);
    if (std::find(names.begin(), names.end(), name) != names.end()) return;
    json.Key(name).Number(FiniteLogprob(logprob));
    names.push_back(std::move(name));
  };
  json.BeginObject();
  for (const kernels::TokenLogprob& top : sampled.top) add(top.token, top.logprob);
  add(sampled.token, sampled.logprob);
  json.EndObject();
}

void CompletionLogprobs::Write(const service::Echo* echo,
                               std::span<const kernels::SampledToken> tokens, JsonWriter& json) {
  const auto prompt =
      echo != nullptr ? std::span(echo->tokens) : std::span<const kernels::SampledToken>();
  // The prompt's first token has no logprob.
  const auto write_array = [&](std::string_view key, bool first_is_null, auto write) {
    json.Key(key).BeginArray();
    for (const kernels::SampledToken& sampled : prompt) {
      first_is_null && &sampled == prompt.data() ? void(json.Null()) : write(sampled);
    }
    for (const kernels::SampledToken& sampled : tokens) write(sampled);
    json.EndArray();
  };
  json.BeginObject();
  write_array("tokens", false,
              [&](const kernels::SampledToken& sampled) { json.String(NameOf(sampled.token)); });
  write_array("token_logprobs", true, [&](const kernels::SampledToken& sampled) {
    json.Number(FiniteLogprob(sampled.logprob));
  });
  write_array("top_logprobs", true,
              [&](const kernels::SampledToken& sampled) { WriteTop(sampled, json); });
  json.Key("text_offset").BeginArray();
  if (echo != nullptr) WriteOffsets(*echo, json);
  for (const kernels::SampledToken& sampled : tokens) {
    json.Int(offset_);
    offset_ += CountChars(output_.Push(sampled.token));
  }
  json.EndArray().EndObject();
}

void CompletionLogprobs::WriteOffsets(const service::Echo& echo, JsonWriter& json) {
  text::Detokenizer prompt(tokenizer_, {}, /*skip_special_tokens=*/false);
  const int64_t length = CountChars(echo.text);
  for (const kernels::SampledToken& sampled : echo.tokens) {
    json.Int(std::min(offset_, length));
    std::string piece = prompt.Push(sampled.token);
    // The tokenizer may have put BOS and a space before the text.
    if (offset_ == 0 && !echo.text.starts_with(piece)) {
      if (piece.starts_with(' ')) piece.erase(0, 1);
      if (tokenizer_.Decode({&sampled.token, 1}, /*skip_special_tokens=*/true).empty()) continue;
    }
    offset_ += CountChars(piece);
  }
  offset_ = length;
}

}  // namespace sardine::api::openai
