// The constraint on calls, from their names on.
#pragma once

#include <span>
#include <string_view>

#include "engine/grammar/response_format.h"
#include "server/tools/reply_rules.h"

namespace sardine::tools {

// What a pattern's text may be written as. It has no slot but an id or an index.
grammar::ResponseFormat PatternFormat(std::string_view pattern, const TemplateTraits& traits);

// All of a reply's calls, after the part of a start that is before the name. `rests` are the ways
// in which that start may go on.
absl::StatusOr<grammar::ResponseFormat> CallsFormat(const ReplyRules& rules,
                                                    std::span<const chat::Tool* const> tools,
                                                    const Patterns& rests);

// The two parts of a start or a next. An envelope is part of the second.
std::string_view LeadOf(std::string_view start);
std::string RestOf(std::string_view start, const CallSyntax& calls);

}  // namespace sardine::tools
