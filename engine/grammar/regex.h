// From regular expressions to automata.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"

namespace sardine::grammar {

enum class Match { kWhole, kAnywhere };

// The strings that the pattern matches. A message goes on from the pattern's name.
absl::StatusOr<CharDfa> CompileRegex(std::string_view pattern, Match match, Budget& budget);

// The strings that contain `text`, which is valid UTF-8.
CharDfa Containing(std::string_view text, Budget& budget);

}  // namespace sardine::grammar
