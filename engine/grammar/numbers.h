// The spellings of the JSON numbers within a range.
#pragma once

#include <cstdint>
#include <limits>

#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"

namespace sardine::grammar {

// The automata leave it to the caller to stop at these lengths, which fit any 64-bit integer and
// any double.
inline constexpr int32_t kMaxIntegerChars = 20;
inline constexpr int32_t kMaxDecimalChars = 25;
inline constexpr int64_t kMaxMultiple = 1000;

// Holds every 64-bit integer and every double exactly.
using Exact = long double;  // NOLINT(google-runtime-float): the assertion checks its width.
static_assert(std::numeric_limits<Exact>::digits >= 64);

struct NumberRange {
  void RaiseMin(Exact value, bool exclusive);
  void LowerMax(Exact value, bool exclusive);
  void Narrow(const NumberRange& other);
  bool Contains(Exact value) const;
  bool empty() const { return min > max || (min == max && (min_exclusive || max_exclusive)); }

  Exact min = -std::numeric_limits<Exact>::infinity();
  Exact max = std::numeric_limits<Exact>::infinity();
  bool min_exclusive = false;
  bool max_exclusive = false;
  int64_t multiple = 0;  // 0 for none.
};

// Those with neither point nor exponent, which Python reads exactly.
CharDfa IntegersIn(const NumberRange& range, Budget& budget);

// Those with a point or an exponent that are in the range once they are rounded to a double. An
// exponent has at most two digits, and follows a number from 1 to below 10. `multiple` is ignored.
CharDfa DecimalsIn(const NumberRange& range, Budget& budget);

}  // namespace sardine::grammar
