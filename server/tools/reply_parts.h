#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/text/chat/chat.h"

namespace sardine::tools {

// A call, or more of its arguments. Only its first piece has the id and the name.
struct CallDelta : chat::ToolCall {
  int32_t index = 0;
};

// A reply, or what is new in it.
struct ReplyParts {
  std::string text;
  std::string reasoning;
  std::vector<CallDelta> calls;  // By rising index.

  void Append(ReplyParts later);
  void AddCall(CallDelta later);
};

}  // namespace sardine::tools
