// Works out a model's syntax from its template, by rendering sample chats. See docs/tools.md.
#pragma once

#include <cstdint>
#include <span>

#include "engine/text/chat/chat_template.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// `chat_template` may be null.
ChatSyntax LearnSyntax(const chat::ChatTemplate* chat_template, const text::Tokenizer& tokenizer,
                       std::span<const int32_t> eos_ids);

}  // namespace sardine::tools
