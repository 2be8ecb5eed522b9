// From a chat to a prompt that leaves none of it out. See docs/chat.md.
#pragma once

#include <atomic>
#include <string_view>

#include "server/tools/syntax.h"

namespace sardine::tools {

// As ChatTemplate::Render, with the tools. Where the template would leave out a message, a call or
// a tool, the chat is arranged so that it does not, or else InvalidArgument names that part.
// `placeholder` is what the template writes for a picture.
absl::StatusOr<chat::Prompt> RenderChat(const chat::ChatTemplate& chat_template,
                                        const ChatSyntax& syntax, chat::Chat chat,
                                        const std::atomic<bool>* cancelled,
                                        std::string_view placeholder = "");

}  // namespace sardine::tools
