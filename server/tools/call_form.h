// The forms of replies that call tools or think. What fits one, ReplyParser reads as it was meant.
#pragma once

#include <span>

#include "engine/grammar/form.h"
#include "server/tools/syntax.h"

namespace sardine {

struct CallFormOptions {
  CallFormat format = CallFormat::kHermes;
  bool one_call = false;
  bool all_strict = false;  // Otherwise a tool that is not strict takes any object.
};

// One call or more, of `tools`.
absl::StatusOr<Form> CallsForm(std::span<const Tool> tools, const CallFormOptions& options);

// Any text, in which a call is one of `calls`.
Form TextOrCalls(CallFormat format, Form calls);

// The answer, after any thinking.
Form AfterThinking(Thinking thinking, Form answer);

}  // namespace sardine
