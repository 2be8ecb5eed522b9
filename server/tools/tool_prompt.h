// Tools, calls and their results on their way into a prompt.
#pragma once

#include <atomic>
#include <cstddef>

#include "server/tools/syntax.h"

namespace sardine {

inline constexpr size_t kMaxTools = 512;
inline constexpr size_t kMaxToolNameBytes = 128;

// The chat as the template must get it: with its tools and calls in the template's variables, or
// else in the text of its messages. InvalidArgument if a tool is malformed.
absl::StatusOr<Chat> WithTools(Chat chat, const ChatSyntax& syntax);

// As ChatTemplate::Render, with the tools. It is an error if the template leaves one out.
absl::StatusOr<Prompt> RenderWithTools(const ChatTemplate& chat_template, const ChatSyntax& syntax,
                                       const Chat& chat, const std::atomic<bool>* cancelled);

}  // namespace sardine
