#pragma once

#include <span>
#include <string>

#include "engine/text/chat/chat.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// Past calls as the model would have written them, for a template that leaves them out.
std::string WriteCalls(std::span<const chat::ToolCall> calls, const CallSyntax& syntax);

}  // namespace sardine::tools
