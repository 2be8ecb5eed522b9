// What models write though their templates' past turns do not show it.
#pragma once

#include <optional>
#include <string_view>

#include "server/tools/syntax.h"

namespace sardine::tools {

// <tool_call>{"name": ..., "arguments": ...}</tool_call>, which any model can be asked for.
CallSyntax HermesCalls();

// For a template that lists tools and writes no calls: the known syntax whose markers it has.
// `text` is its source and its list.
std::optional<CallSyntax> MentionedCalls(std::string_view text);

// Adds the other ways in which models of this syntax start a call or a text. `listing` is a prompt
// with tools.
void AddOtherStarts(std::string_view listing, FrameSyntax& frame, CallSyntax& calls);

}  // namespace sardine::tools
