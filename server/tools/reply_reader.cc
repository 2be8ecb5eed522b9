#include "server/tools/reply_reader.h"

#include <algorithm>
#include <utility>

namespace sardine::tools {

ReplyReader::ReplyReader(const text::Tokenizer& tokenizer, std::span<const int32_t> before,
                         std::shared_ptr<const ReplyRules> rules)
    : tokenizer_(&tokenizer),
      rules_(std::move(rules)),
      // A marker counts as the start of the text, so that the space after it is kept.
      detokenizer_(tokenizer, before, rules_->skip_special_tokens && rules_->syntax == nullptr),
      parser_(rules_, 0) {}

ReplyReader::ReplyReader(const ReplyReader& start, int32_t choice) : ReplyReader(start) {
  parser_ = ReplyParser(rules_, choice);
}

ReplyParts ReplyReader::Push(int32_t token, bool may_stop) {
  may_stop_ = may_stop;
  const auto coded = rules_->codes.entries().find(token);
  if (may_stop && std::ranges::count(rules_->stop_tokens, token) > 0) {
    stop_ = coded->second.text;
    return {};
  }
  std::string text;
  if (coded != rules_->codes.entries().end()) {
    text = detokenizer_.Push(token);
    if (text.ends_with(coded->second.text)) text.resize(text.size() - coded->second.text.size());
    text += CodeOf(token);
  } else if (!rules_->skip_special_tokens || !tokenizer_->IsSpecial(token)) {
    text = detokenizer_.Push(token);
  }
  const bool was_thinking = parser_.thinking();
  ReplyParts parts = parser_.Push(text, may_stop);
  ++opening_tokens_;
  if (was_thinking || parser_.thinking() || !parts.reasoning.empty()) {
    thinking_tokens_ += std::exchange(opening_tokens_, 0);
  } else if (!parser_.before_thinking()) {
    opening_tokens_ = 0;
  }
  return parts;
}

ReplyParts ReplyReader::Finish(bool cut) {
  ReplyParts parts = parser_.Push(detokenizer_.Finish(), may_stop_);
  parts.Append(parser_.Finish(cut));
  return parts;
}

}  // namespace sardine::tools
