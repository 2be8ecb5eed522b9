// From regular expressions to automata.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"
#include "engine/grammar/regex_tree.h"

namespace sardine::grammar {

enum class Match { kWhole, kAnywhere };

// The strings that the pattern matches. A message goes on from the pattern's name.
absl::StatusOr<CharDfa> CompileRegex(std::string_view pattern, Match match, Budget& budget,
                                     Reading reading = Reading::kNarrow);

// The strings that contain any of `texts`, which are valid UTF-8.
CharDfa Containing(const std::vector<std::string_view>& texts, Budget& budget);

}  // namespace sardine::grammar
