#include "server/tools/reply_rules.h"

#include <algorithm>

#include "base/utf8.h"
#include "server/tools/atoms.h"

namespace sardine::tools {

void ReplyRules::SetTokens(const text::Tokenizer& tokenizer,
                           std::span<const std::string> stop_strings, bool skip_special) {
  skip_special_tokens = skip_special;
  if (syntax != nullptr) codes = syntax->coded.codes;
  // What is no call after all stays as the model wrote it.
  if (syntax != nullptr && !tools.empty()) {
    codes.Show([&](std::string_view text) { return syntax->MarksOnlyCalls(text); });
  }
  // A reply that must be calls has no text to stop, and a stop string could only break them.
  std::vector<std::string> strings;
  for (const std::string& stop : calls_only ? stop_strings.first(0) : stop_strings) {
    if (stop.empty() || !IsValidUtf8(stop)) continue;
    codes.AddFrom(stop, tokenizer);
    strings.push_back(stop);
  }
  if (!skip_special_tokens) codes.Show([](std::string_view) { return true; });
  for (const auto& [id, entry] : codes.entries()) {
    if (std::ranges::count(strings, entry.text) > 0) stop_tokens.push_back(id);
  }
  // A stop string matches by its tokens, and spelled.
  for (size_t i = strings.size(); i-- > 0;) {
    if (std::string coded = codes.Coded(strings[i]); coded != strings[i]) {
      strings.push_back(std::move(coded));
    }
  }
  if (!strings.empty()) stops = std::make_shared<const text::StopStrings>(strings);
}

std::string_view ReplyRules::GapAfterThought() const {
  const std::string_view own = TrailingSpace(syntax->frame.thought_end);
  return exact_gap || !kUsualGap.starts_with(own) ? own : kUsualGap;
}

}  // namespace sardine::tools
