// The syntax of regular expressions.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_set.h"

namespace sardine::grammar {

// Where Python's `re` and ECMAScript differ: what both match, or what either does.
enum class Reading { kNarrow, kWide };

struct RegexTree {
  enum Kind { kChars, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  // No lookahead lies within a repetition without end. A message goes on from the pattern's name.
  static absl::StatusOr<RegexTree> Parse(std::string_view pattern, Reading reading, Budget& budget);

  Kind kind = kSequence;
  CharSet chars;
  std::vector<RegexTree> parts;
  Bounds times;  // Of kRepeat.
};

}  // namespace sardine::grammar
