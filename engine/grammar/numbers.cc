#include "engine/grammar/numbers.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/grammar/regex.h"

namespace sardine::grammar {
namespace {

int SignOf(int value) { return (value > 0) - (value < 0); }

// sign * d.ddd * 10^power.
struct Scientific {
  static Scientific OfInteger(Exact value) {
    std::string digits = std::to_string(static_cast<uint64_t>(std::abs(value)));
    const int power = std::ssize(digits) - 1;
    digits.erase(digits.find_last_not_of('0') + 1);
    return {(value > 0) - (value < 0), digits, power};
  }

  // The shortest that reads back as `value`. Rounding keeps order, so a number on one side of it
  // reads back on that side of `value`, or as `value`.
  static Scientific OfDouble(double value) {
    if (value == 0) return {};
    char text[32];
    char* end = std::to_chars(text, text + 32, std::abs(value), std::chars_format::scientific).ptr;
    char* exponent = std::find(text, end, 'e');
    Scientific number = {value < 0 ? -1 : 1, std::string(text, exponent)};
    std::erase(number.digits, '.');
    std::from_chars(exponent + (exponent[1] == '+' ? 2 : 1), end, number.power);
    // Past any exponent that is written, all powers compare alike.
    number.power = std::clamp(number.power, -120, 120);
    return number;
  }

  int sign = 0;
  std::string digits;  // With no zero at the end.
  int power = 0;
};

// Reads a number while comparing it with a bound.
class BoundReader {
 public:
  // `side` is 1 to accept what is at least `bound`, -1 for at most, and 0 for all.
  BoundReader(bool integers, Scientific bound, int side)
      : integers_(integers), bound_(std::move(bound)), side_(side) {}

  CharDfa Automaton(Budget& budget) const {
    std::vector<Scan> scans(1);
    absl::flat_hash_map<uint64_t, int32_t> ids;
    CharDfa dfa;
    for (size_t state = 0; state < scans.size(); ++state) {
      if (!budget.Spend(20)) return {};
      dfa.AddState(Accepts(scans[state]));
      for (const char c : std::string_view("+-.0123456789Ee")) {
        Scan next = scans[state];
        if (!(c >= '0' && c <= '9' ? ReadDigit(next, c) : ReadSymbol(next, c))) continue;
        const auto [id, added] = ids.try_emplace(std::bit_cast<uint64_t>(next), scans.size());
        if (added) scans.push_back(next);
        dfa.AddEdge({static_cast<char32_t>(c), static_cast<char32_t>(c), id->second});
      }
    }
    return dfa.Trimmed();
  }

 private:
  enum Phase : int8_t { kBegin, kMinus, kWhole, kPoint, kFraction, kE, kESign, kEDigit, kDone };

  struct Scan {
    Phase phase = kBegin;
    bool negative = false;
    bool nonzero = false;
    bool may_scale = false;  // An exponent may follow.
    bool scales_down = false;
    int8_t power = 0;    // Of the first significant digit.
    int8_t order = 0;    // Of the significant digits against the bound's,
    int8_t matched = 0;  // and how many of the bound's they equal while that is 0.
  };

  bool ReadSymbol(Scan& scan, char c) const {
    if (c == '-' && scan.phase == kBegin) {
      scan.phase = kMinus;
      scan.negative = true;
    } else if ((c == '-' || c == '+') && scan.phase == kE) {
      scan.phase = kESign;
      scan.scales_down = c == '-';
    } else if (c == '.' && scan.phase == kWhole && !integers_) {
      scan.phase = kPoint;
      if (scan.nonzero && !scan.may_scale) Settle(scan);
    } else if ((c == 'e' || c == 'E') && scan.may_scale && scan.phase != kPoint) {
      scan.phase = kE;
      scan.may_scale = false;
      if (scan.order == 0 && scan.matched < std::ssize(bound_.digits)) Decide(scan, -1);
    } else {
      return false;
    }
    return true;
  }

  bool ReadDigit(Scan& scan, char c) const {
    if (scan.phase == kDone) return false;
    if (scan.phase >= kE) {
      scan.power = scan.power * 10 + (scan.scales_down ? '0' - c : c - '0');
      scan.phase = scan.phase == kEDigit ? kDone : kEDigit;
      if (scan.phase == kDone) Settle(scan);
      return true;
    }
    if (scan.phase == kWhole) {
      scan.may_scale = false;
      Compare(scan, c);
      return scan.nonzero && ++scan.power < kMaxDecimalChars;
    }
    if (scan.phase < kWhole) {
      scan.phase = kWhole;
      scan.nonzero = c != '0';
      scan.may_scale = scan.nonzero && !integers_;
      if (scan.nonzero) Compare(scan, c);
      return scan.nonzero || !scan.negative || !integers_;
    }
    scan.phase = kFraction;
    if (!scan.nonzero && --scan.power < -kMaxDecimalChars) return false;
    if (!scan.nonzero && c == '0') return true;
    Compare(scan, c);
    if (!std::exchange(scan.nonzero, true)) Settle(scan);
    return true;
  }

  void Compare(Scan& scan, char digit) const {
    if (scan.order != 0) return;
    const bool more = scan.matched < std::ssize(bound_.digits);
    const char expected = more ? bound_.digits[scan.matched++] : '0';
    if (digit != expected) Decide(scan, digit - expected);
  }

  // The power is final, so only how it compares need be kept.
  void Settle(Scan& scan) const {
    if (scan.power != bound_.power) Decide(scan, scan.power - bound_.power);
    scan.power = bound_.power;
  }

  static void Decide(Scan& scan, int difference) {
    scan.order = SignOf(difference);
    scan.matched = 0;
  }

  bool Accepts(Scan scan) const {
    const bool decimal = scan.phase == kFraction || scan.phase >= kEDigit;
    if (integers_ ? scan.phase != kWhole : !decimal) return false;
    // -0.0 counts as just below zero.
    const int sign = scan.negative ? -1 : scan.nonzero ? 1 : 0;
    if (sign != bound_.sign) return side_ * (sign - bound_.sign) >= 0;
    Settle(scan);
    const bool short_of = scan.order == 0 && scan.matched < std::ssize(bound_.digits);
    return side_ * sign * (!scan.nonzero || short_of ? -1 : scan.order) >= 0;
  }

  bool integers_;
  Scientific bound_;
  int side_;
};

CharDfa Between(bool integers, const std::optional<Scientific>& min,
                const std::optional<Scientific>& max, Budget& budget) {
  if (!min && !max) return BoundReader(integers, {}, 0).Automaton(budget);
  if (!max) return BoundReader(integers, *min, 1).Automaton(budget);
  CharDfa below = BoundReader(integers, *max, -1).Automaton(budget);
  return min ? below.Intersect(BoundReader(integers, *min, 1).Automaton(budget), budget) : below;
}

// A factor as digits / 10^places.
struct Scaled {
  explicit Scaled(double factor) {
    while (factor != std::floor(factor)) {
      factor *= 10;
      ++places;
    }
    digits = static_cast<int32_t>(factor);
  }

  int32_t digits = 0;
  int32_t places = 0;
};

// Of the numbers with no exponent. A state is a remainder within a stage: before the point, and
// then after each number of places.
CharDfa MultiplesOf(Scaled factor, Budget& budget) {
  const auto [digits, places] = factor;
  CharDfa dfa;
  if (!budget.Spend(int64_t{12} * digits * (places + 2))) return dfa;
  for (int32_t stage = 0; stage <= places + 1; ++stage) {
    int32_t scale = 1;
    for (int32_t place = std::max(stage - 1, 0); place < places; ++place) scale *= 10;
    for (int32_t remainder = 0; remainder < digits; ++remainder) {
      dfa.AddState(remainder * scale % digits == 0);
      if (stage == 0) dfa.AddEdge({'-', '-', 0});
      if (stage == 0) dfa.AddEdge({'.', '.', digits + remainder});
      if (stage > places) dfa.AddEdge({'0', '0', stage * digits + remainder});
      for (char32_t c = '0'; c <= '9' && stage <= places; ++c) {
        const int32_t next = (remainder * 10 + static_cast<int32_t>(c - '0')) % digits;
        dfa.AddEdge({c, c, (stage == 0 ? 0 : stage + 1) * digits + next});
      }
    }
  }
  return dfa.Trimmed();
}

CharDfa WithFactors(CharDfa dfa, const NumberSet& set, bool integers, Budget& budget) {
  // Wherever a validator divides in doubles, they must hold the number.
  bool in_doubles = !set.non_factors.empty();
  for (const double factor : set.factors) {
    if (integers && IsMultiple(1, factor)) continue;
    in_doubles |= !integers || factor != std::floor(factor);
    dfa = dfa.Intersect(MultiplesOf(Scaled(factor), budget), budget);
  }
  for (const double factor : set.non_factors) {
    dfa = dfa.Intersect(MultiplesOf(Scaled(factor), budget).Complement(budget), budget);
  }
  if (!in_doubles) return dfa;
  const std::string brief = Cat("[-.0-9]{1,", kMaxShortChars - (integers ? 1 : 0), "}");
  return dfa.Intersect(CompileRegex(brief, Match::kWhole, budget).value_or(CharDfa()), budget);
}

CharDfa IntegersIn(const NumberRange& range, Budget& budget) {
  // A bound beyond 64 bits was rounded when it was read, so we stay within them.
  constexpr Exact kLeast = INT64_MIN;
  constexpr Exact kMost = UINT64_MAX;
  const Exact least =
      std::max(kLeast, range.min_exclusive ? std::floor(range.min) + 1 : std::ceil(range.min));
  const Exact most =
      std::min(kMost, range.max_exclusive ? std::ceil(range.max) - 1 : std::floor(range.max));
  if (least > most) return {};
  std::optional<Scientific> min;
  std::optional<Scientific> max;
  if (std::isfinite(range.min)) min = Scientific::OfInteger(least);
  if (std::isfinite(range.max)) max = Scientific::OfInteger(most);
  return Between(/*integers=*/true, min, max, budget);
}

CharDfa DecimalsIn(const NumberRange& range, Budget& budget) {
  auto least = static_cast<double>(range.min);
  auto most = static_cast<double>(range.max);
  if (least < range.min || (least == range.min && range.min_exclusive)) {
    least = std::nextafter(least, HUGE_VAL);
  }
  if (most > range.max || (most == range.max && range.max_exclusive)) {
    most = std::nextafter(most, -HUGE_VAL);
  }
  if (least > most || least == HUGE_VAL || most == -HUGE_VAL) return {};
  std::optional<Scientific> min;
  std::optional<Scientific> max;
  if (std::isfinite(least)) min = Scientific::OfDouble(least);
  if (std::isfinite(most)) max = Scientific::OfDouble(most);
  return Between(/*integers=*/false, min, max, budget);
}

}  // namespace

void NumberRange::RaiseMin(Exact value, bool exclusive) {
  if (value >= min) min_exclusive = exclusive || (value == min && min_exclusive);
  min = std::max(min, value);
}

void NumberRange::LowerMax(Exact value, bool exclusive) {
  if (value <= max) max_exclusive = exclusive || (value == max && max_exclusive);
  max = std::min(max, value);
}

void NumberRange::Narrow(const NumberRange& other) {
  RaiseMin(other.min, other.min_exclusive);
  LowerMax(other.max, other.max_exclusive);
}

bool NumberRange::Contains(Exact value) const {
  return (min_exclusive ? value > min : value >= min) &&
         (max_exclusive ? value < max : value <= max);
}

bool IsMultiple(Exact value, double factor) {
  if (factor == std::floor(factor)) return std::fmod(value, static_cast<Exact>(factor)) == 0;
  const double quotient = static_cast<double>(value) / factor;
  return quotient == std::floor(quotient);
}

bool IsEnforcedFactor(double factor) {
  return factor <= kMaxMultiple && 8 * factor == std::floor(8 * factor) &&
         Scaled(factor).digits <= kMaxMultiple;
}

bool NumberSet::Contains(Exact value) const {
  const auto divides = [&](double factor) { return IsMultiple(value, factor); };
  return range.Contains(value) && std::ranges::all_of(factors, divides) &&
         std::ranges::none_of(non_factors, divides);
}

bool NumberSet::empty() const {
  if (range.min == range.max) return !Contains(range.min);
  return range.empty() || std::ranges::any_of(factors, [&](double factor) {
           if (!IsEnforcedFactor(factor)) return false;
           const Exact first = std::ceil(range.min / factor) * factor;
           const bool narrow = std::abs(first) < 0x1p53 && !range.Contains(first) &&
                               !range.Contains(first + factor);
           return narrow || std::ranges::any_of(non_factors, [&](double other) {
                    return IsEnforcedFactor(other) && IsMultiple(factor, other);
                  });
         });
}

CharDfa NumberSet::Integers(Budget& budget) const {
  return WithFactors(IntegersIn(range, budget), *this, /*integers=*/true, budget);
}

CharDfa NumberSet::Decimals(Budget& budget) const {
  return WithFactors(DecimalsIn(range, budget), *this, /*integers=*/false, budget);
}

}  // namespace sardine::grammar
