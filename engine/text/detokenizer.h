// Generated tokens to streamed text.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "engine/text/decoder.h"
#include "engine/text/stop_strings.h"
#include "engine/text/tokenizer.h"

namespace sardine::text {

// One for each generated choice. Movable, and not thread-safe. The tokenizer must outlive it.
class Detokenizer {
 public:
  // The text goes on from `prompt`, which is not retained: a leading space is kept after a prompt
  // with text, and a character that the prompt leaves open may be completed. `stops` may be null,
  // and is not matched against the prompt.
  Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
              std::shared_ptr<const StopStrings> stops, bool skip_special_tokens);

  // The text that can now be released: valid UTF-8, and never a possible start of a stop string.
  // Without `may_stop`, a stop string that this token completes is ordinary text.
  std::string Push(int32_t id, bool may_stop = true);

  // Whether a stop string has matched. It and all that follows are dropped.
  bool stopped() const { return stopped_; }

  // What was held back, with an incomplete character as U+FFFD. Call it once, last.
  std::string Finish();

 private:
  // Looks for stop strings in `held_` from byte `from` on, and cuts it at the first.
  void Scan(size_t from);

  DecodeStream stream_;
  std::shared_ptr<const StopStrings> stops_;
  StopStrings::State state_ = StopStrings::kStart;
  std::string held_;
  bool may_stop_ = true;  // As given with the last token.
  bool stopped_ = false;
};

}  // namespace sardine::text
