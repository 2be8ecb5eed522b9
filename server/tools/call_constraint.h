// The formats of replies that call tools or think. What fits one, ReplyParser reads as it was
// meant.
#pragma once

#include <span>

#include "engine/grammar/response_format.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

struct CallConstraintOptions {
  CallFormat format = CallFormat::kHermes;
  bool one_call = false;
  bool all_strict = false;  // Otherwise a tool that is not strict takes any object.
};

// One call or more, of `tools`.
absl::StatusOr<grammar::ResponseFormat> CallsConstraint(std::span<const chat::Tool> tools,
                                                        const CallConstraintOptions& options);

// Any text, in which a call is one of `calls`.
grammar::ResponseFormat TextOrCalls(CallFormat format, grammar::ResponseFormat calls);

// The answer, after any thinking.
grammar::ResponseFormat AfterThinking(Thinking thinking, grammar::ResponseFormat answer);

}  // namespace sardine::tools
