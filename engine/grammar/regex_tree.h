// The syntax of regular expressions.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_set.h"

namespace sardine::grammar {

struct RegexTree {
  enum Kind { kChars, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  // Where Python's `re` and ECMAScript differ, the tree matches only what both do. No lookahead
  // lies within a repetition without end. A message goes on from the pattern's name.
  static absl::StatusOr<RegexTree> Parse(std::string_view pattern, Budget& budget);

  Kind kind = kSequence;
  CharSet chars;
  std::vector<RegexTree> parts;
  Bounds times;  // Of kRepeat.
};

}  // namespace sardine::grammar
