// The constraint on a reply, in the model's own syntax. What fits it, ReplyParser reads as it was
// meant.
#pragma once

#include <optional>
#include <span>

#include "engine/grammar/response_format.h"
#include "server/tools/reply_rules.h"

namespace sardine::tools {

// `tools` are those of the rules, which have a syntax. If the rules want only calls, every tool's
// arguments fit its schema, and otherwise those of the strict ones do. Text fits `text`, or else is
// anything that starts no call.
absl::StatusOr<grammar::ResponseFormat> ReplyFormat(
    const ReplyRules& rules, std::span<const chat::Tool* const> tools,
    const std::optional<grammar::ResponseFormat>& text);

}  // namespace sardine::tools
