// The spellings of the JSON numbers within a range.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"

namespace sardine::grammar {

// The automata leave it to the caller to stop at these lengths, which fit any 64-bit integer and
// any double.
inline constexpr int32_t kMaxIntegerChars = 20;
inline constexpr int32_t kMaxDecimalChars = 25;
inline constexpr int64_t kMaxMultiple = 10'000;
// A decimal of this length is told from any other once it is read as a double.
inline constexpr int32_t kMaxShortChars = 16;

// Holds every 64-bit integer and every double exactly.
using Exact = long double;  // NOLINT(google-runtime-float): the assertion checks its width.
static_assert(std::numeric_limits<Exact>::digits >= 64);

struct NumberRange {
  bool operator==(const NumberRange&) const = default;

  void RaiseMin(Exact value, bool exclusive);
  void LowerMax(Exact value, bool exclusive);
  void Narrow(const NumberRange& other);
  bool Contains(Exact value) const;
  bool empty() const { return min > max || (min == max && (min_exclusive || max_exclusive)); }

  Exact min = -std::numeric_limits<Exact>::infinity();
  Exact max = std::numeric_limits<Exact>::infinity();
  bool min_exclusive = false;
  bool max_exclusive = false;
};

// As validators find it, in doubles.
bool IsMultiple(Exact value, double factor);
// Whether we can write the multiples of `factor`. Validators disagree on those of 0.1, which is no
// double, so it must be in halves, quarters or eighths, and have digits of at most kMaxMultiple.
bool IsEnforcedFactor(double factor);

// The numbers in a range that are multiples of all of `factors` and of none of `non_factors`.
struct NumberSet {
  bool Contains(Exact value) const;
  // True only if it is empty.
  bool empty() const;

  // Its numbers with neither point nor exponent, which Python reads exactly. The factors must be
  // enforced ones.
  CharDfa Integers(Budget& budget) const;
  // Those with a point or an exponent that are in it once they are rounded to a double. An exponent
  // has at most two digits, and follows a number from 1 to below 10.
  CharDfa Decimals(Budget& budget) const;

  NumberRange range;
  std::vector<double> factors;
  std::vector<double> non_factors;
};

}  // namespace sardine::grammar
