#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "engine/text/detokenizer.h"
#include "server/tools/reply_parser.h"

namespace sardine::tools {

// From one choice's tokens to its thinking, text and calls. A copy goes on by itself.
class ReplyReader {
 public:
  // The text goes on from `before`, as Detokenizer takes it. The tokenizer must outlive this.
  ReplyReader(const text::Tokenizer& tokenizer, std::span<const int32_t> before,
              std::shared_ptr<const ReplyRules> rules);
  // The reader of one of the choices that start alike. `start` has had no token.
  ReplyReader(const ReplyReader& start, int32_t choice);

  // Without `may_stop`, a stop string that this token completes is text.
  ReplyParts Push(int32_t token, bool may_stop = true);
  // What was held back. Call it once, last. `cut` says that the model did not end the reply.
  ReplyParts Finish(bool cut);

  const ReplyParser& parser() const { return parser_; }
  // The stop string that has matched, or empty.
  std::string stop() const { return stop_.empty() ? parser_.stop() : stop_; }
  // The tokens of thinking so far, with its markers.
  int32_t thinking_tokens() const { return thinking_tokens_; }

 private:
  const text::Tokenizer* tokenizer_;
  std::shared_ptr<const ReplyRules> rules_;
  text::Detokenizer detokenizer_;
  ReplyParser parser_;
  std::string stop_;
  bool may_stop_ = true;        // As given with the last token.
  int32_t opening_tokens_ = 0;  // Those that may turn out to have opened thinking.
  int32_t thinking_tokens_ = 0;
};

}  // namespace sardine::tools
