#include "server/tools/reply_parts.h"

#include <utility>

namespace sardine::tools {

void ReplyParts::Append(ReplyParts later) {
  text += later.text;
  reasoning += later.reasoning;
  for (CallDelta& call : later.calls) AddCall(std::move(call));
}

void ReplyParts::AddCall(CallDelta later) {
  if (calls.empty() || calls.back().index != later.index) {
    calls.push_back(std::move(later));
  } else {
    calls.back().arguments += later.arguments;
  }
}

}  // namespace sardine::tools
