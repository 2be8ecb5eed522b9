// How a model writes its calls and its thinking, as its template shows. See docs/tools.md.
#pragma once

#include <string_view>

#include "engine/text/chat/chat_template.h"

namespace sardine::tools {

enum class CallFormat {
  kHermes,   // <tool_call>{"name": ..., "arguments": ...}</tool_call>
  kLlama,    // {"name": ..., "parameters": ...}, first in the reply or after <|python_tag|>
  kMistral,  // [TOOL_CALLS][{"name": ..., "arguments": ...}, ...]
};

inline constexpr std::string_view kHermesCallEnd = "</tool_call>";
inline constexpr std::string_view kThinkingStart = "<think>";
inline constexpr std::string_view kThinkingEnd = "</think>";
// Between the thinking and the answer.
inline constexpr std::string_view kThinkingGap = "\n\n";

// What comes before a call. Like the markers above, it has its first byte nowhere else.
std::string_view CallMarker(CallFormat format);

// Whether a reply starts with thinking.
enum class Thinking { kNever, kMaybe, kBegun };

// Where a prompt leaves its reply.
struct ReplyStart {
  Thinking thinking = Thinking::kNever;
};

struct ChatSyntax {
  // Renders a few conversations, and sees what became of them. `chat` may be null.
  static ChatSyntax Of(const chat::ChatTemplate* chat);

  ReplyStart StartAfter(const chat::Chat& chat, const chat::Prompt& prompt) const {
    return {ThinkingAfter(chat, prompt.text)};
  }
  Thinking ThinkingAfter(const chat::Chat& chat, std::string_view prompt) const;

  CallFormat format = CallFormat::kHermes;
  // What the template leaves undone of these two, we write into the messages in Hermes's format.
  bool lists_tools = false;
  bool writes_calls = false;                // And their results.
  bool writes_calls_without_tools = false;  // A chat with no tools may get another template.
  bool needs_whole_tools = false;  // Whether it refuses one with no description or parameters.
  bool one_call_a_turn = false;
  bool takes_system = false;
  bool takes_developer = false;
  bool thinks = false;
};

}  // namespace sardine::tools
