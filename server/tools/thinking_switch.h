#pragma once

#include "absl/status/status.h"
#include "engine/text/chat/chat.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// Puts the chat's `reasoning_effort` and `thinks` among its arguments, as the template names them.
absl::Status SetThinkingSwitch(const TemplateTraits& traits, chat::Chat& chat);

}  // namespace sardine::tools
