// Generated tokens to streamed text.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/text/decoder.h"
#include "engine/text/tokenizer.h"

namespace sardine::text {

// One for each generated choice. Not thread-safe. The tokenizer must outlive it.
class Detokenizer {
 public:
  // The text goes on from `prompt`, which is not retained: a leading space is kept after a prompt
  // with text, and a character that the prompt leaves open may be completed.
  Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
              bool skip_special_tokens);

  // The text that can now be released, which is valid UTF-8.
  std::string Push(int32_t id);

  // What was held back, with an incomplete character as U+FFFD. Call it once, last.
  std::string Finish();

 private:
  DecodeStream stream_;
};

}  // namespace sardine::text
