// Works out how a call's arguments are written.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// The arguments of the calls that show the rest of the syntax.
inline constexpr char kSampleArguments[] = R"({"probe_key": 70707})";

// `reply_to` gives a reply with one call of those arguments. This sets what `calls` says of
// arguments, and gives kSampleArguments as they are written. None if they cannot be read back.
std::optional<std::string> LearnArguments(absl::FunctionRef<std::string(std::string_view)> reply_to,
                                          CallSyntax& calls);

// f(a="x", b=2), without the name and the brackets.
grammar::Notation PythonNotation();
// Values of every type between the same two markers, and strings bare.
grammar::Notation TaggedNotation(const grammar::Notation::Member& member);

}  // namespace sardine::tools
