// OpenAI's two shapes of logprobs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/detokenizer.h"
#include "server/http/json_writer.h"
#include "server/service/types.h"

namespace sardine {

void WriteChatLogprobs(std::span<const Sampled> tokens, const Tokenizer& tokenizer,
                       JsonWriter& json);

// The four arrays of /v1/completions, for one choice. The tokenizer must outlive it.
class LegacyLogprobs {
 public:
  explicit LegacyLogprobs(const Tokenizer& tokenizer);

  // Writes the choice's next tokens. `echo` goes before the first of them, and is else null.
  void Write(const Echo* echo, std::span<const Sampled> tokens, JsonWriter& json);

 private:
  void WriteOffsets(const Echo& echo, JsonWriter& json);

  const Tokenizer& tokenizer_;
  Detokenizer output_;  // Decodes the output again, to learn where each token's text starts.
  int64_t offset_ = 0;  // In characters.
};

}  // namespace sardine
