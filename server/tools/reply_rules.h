#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/stop_strings.h"
#include "server/tools/pattern.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// Models leave an empty line after their thinking, whatever their templates do.
inline constexpr std::string_view kUsualGap = "\n\n";

// How the choices of one request are read.
struct ReplyRules {
  // Sets the members from `skip_special_tokens` on. Those before must be set.
  void SetTokens(const text::Tokenizer& tokenizer, std::span<const std::string> stop_strings,
                 bool skip_special);

  // The whitespace after thinking that is no part of the answer. Any start of it is dropped.
  std::string_view GapAfterThought() const;

  const ChatSyntax* syntax = nullptr;  // It must outlive them. Null if the reply is all text.
  ReplyStart::Place start = ReplyStart::Place::kText;
  ToolSchemas tools;        // A call of any other name is text.
  bool formatted = false;   // Whether text must fit a format, and so is text throughout.
  bool exact_gap = false;   // Whether that format may start with whitespace.
  bool calls_only = false;  // Whether what is no call can only be the start of one.
  bool one_call = false;    // Whether the reply ends with its first call.
  uint64_t id_seed = 0;

  bool skip_special_tokens = true;
  TokenCodes codes;                                // The syntax's, and those in stop strings.
  std::shared_ptr<const text::StopStrings> stops;  // Coded. May be null.
  std::vector<int32_t> stop_tokens;  // Each is a whole stop string, and stops thinking too.
};

}  // namespace sardine::tools
