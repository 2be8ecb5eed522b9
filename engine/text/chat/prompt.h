// From a conversation to text, as `apply_chat_template` in `transformers` does it.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/text/chat/chat.h"
#include "engine/text/chat/jinja/template.h"

namespace sardine::chat {

using NamedToken = std::pair<std::string, std::string>;

// `heap` bounds the work, and may be cancelled. The result does not refer to it.
absl::StatusOr<Prompt> RenderPrompt(const jinja::Template& chat_template, const Chat& chat,
                                    std::span<const NamedToken> named_tokens, jinja::Heap& heap);

}  // namespace sardine::chat
