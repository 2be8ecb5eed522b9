// Tools, calls and their results on their way into a prompt.
#pragma once

#include <cstddef>
#include <vector>

#include "base/error_details.h"
#include "server/tools/pattern.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

inline constexpr size_t kMaxTools = 512;

inline Field FieldOf(const chat::Tool& tool) { return Field::AsSent(tool.field); }

// InvalidArgument if a tool is malformed.
absl::Status CheckTools(const std::vector<chat::Tool>& tools);

// Whether the template itself writes this chat's calls.
inline bool WritesCalls(const chat::Chat& chat, const TemplateTraits& traits) {
  return chat.tools.empty() ? traits.writes_calls_without_tools : traits.writes_calls;
}

// The chat as the template must get it: with its tools and calls in the template's variables, or
// else in the text of its messages.
absl::StatusOr<chat::Chat> WithTools(chat::Chat chat, const ChatSyntax& syntax);

// The same, for a template that is taken to write both.
absl::StatusOr<chat::Chat> InVariables(chat::Chat chat, const TemplateTraits& traits);

// Makes results the user's, between <tool_response> tags. They join the user's words after them,
// since roles may have to take turns.
void PutResultsInContent(std::vector<chat::ChatMessage>& messages);

}  // namespace sardine::tools
