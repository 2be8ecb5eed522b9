#include "engine/grammar/regex_tree.h"

#include <charconv>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/utf8.h"

namespace sardine::grammar {
namespace {

// A class of characters as each dialect reads it.
struct Readings {
  static Readings Same(const CharSet& chars) { return {chars, chars}; }
  Readings Complement() const { return {script.Complement(), python.Complement()}; }
  int64_t size() const { return script.ranges().size() + python.ranges().size(); }

  CharSet script;
  CharSet python;
};

// Python's Unicode may be newer than ours, so what is unassigned may be a digit or a letter. The
// word characters also cover those of Rust's regex, which Pydantic uses.
Readings DigitReadings() {
  static const auto* const digits = new Readings{
      CharSet::Of({{'0', '9'}}), CharSet::OfCategory("Nd") | CharSet::OfCategory("Cn")};
  return *digits;
}

Readings WordReadings() {
  static const auto* const word = [] {
    CharSet wide = CharSet::Of({{0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F189}});
    for (const char* name : {"L", "M", "N", "Pc", "Cn"}) wide = wide | CharSet::OfCategory(name);
    return new Readings{CharSet::Of({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}), wide};
  }();
  return *word;
}

Readings SpaceReadings() {
  const CharSet both = CharSet::Of({{'\t', '\r'}, {' ', ' '}, {0xA0, 0xA0}, {0x1680, 0x1680}}) |
                       CharSet::Of({{0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}}) |
                       CharSet::Of({{0x205F, 0x205F}, {0x3000, 0x3000}});
  return {both | CharSet::Of({{0xFEFF, 0xFEFF}}), both | CharSet::Of({{0x1C, 0x1F}, {0x85, 0x85}})};
}

Readings DotReadings() {
  const Readings breaks = {CharSet::Of({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}),
                           CharSet::Of({{'\n', '\n'}})};
  return breaks.Complement();
}

RegexTree OneChar(char32_t c) {
  return {.kind = RegexTree::kChars, .chars = CharSet::Of({{c, c}})};
}

RegexTree Around(RegexTree::Kind kind, RegexTree part, Bounds times = {}) {
  RegexTree tree = {.kind = kind, .times = times};
  tree.parts.push_back(std::move(part));
  return tree;
}

class RegexReader {
 public:
  RegexReader(std::string_view pattern, Reading reading, Budget& budget)
      : pattern_(pattern), budget_(budget), forbidden_(reading == Reading::kWide) {}

  absl::StatusOr<RegexTree> Read() {
    ASSIGN_OR_RETURN(RegexTree tree, ReadChoice());
    if (!AtEnd()) return Malformed("an unmatched )");
    return tree;
  }

 private:
  bool AtEnd() const { return pos_ == pattern_.size(); }
  bool Sees(std::string_view text) const { return pattern_.substr(pos_).starts_with(text); }
  bool Take(std::string_view text) {
    if (!Sees(text)) return false;
    pos_ += text.size();
    return true;
  }

  absl::Status Malformed(std::string_view what) const {
    return Invalid("has ", what, ", near byte ", pos_);
  }
  absl::Status Refused(std::string_view what) const {
    return Unsupported("has ", what, ", near byte ", pos_, ", which is not supported");
  }

  absl::StatusOr<RegexTree> ReadChoice() {
    RegexTree choice = {.kind = RegexTree::kChoice};
    do {
      RegexTree& sequence = choice.parts.emplace_back();
      while (!AtEnd() && !Sees("|") && !Sees(")")) {
        ASSIGN_OR_RETURN(sequence.parts.emplace_back(), ReadRepeated());
      }
    } while (Take("|"));
    if (choice.parts.size() == 1) return std::move(choice.parts[0]);
    return choice;
  }

  absl::StatusOr<RegexTree> ReadRepeated() {
    if (TakeQuantifier()) return Malformed("nothing to repeat");
    const int lookaheads = lookaheads_;
    ASSIGN_OR_RETURN(RegexTree atom, ReadAtom());
    const std::optional<Bounds> times = TakeQuantifier();
    if (!times) return atom;
    if (times->empty()) return Malformed("a repetition with its bounds reversed");
    if (Take("+")) return Refused("a possessive quantifier");
    Take("?");  // Laziness does not change what can match.
    if (times->max == kUnbounded && lookaheads_ > lookaheads) {
      return Refused("a lookahead that repeats without end");
    }
    return Around(RegexTree::kRepeat, std::move(atom), *times);
  }

  std::optional<Bounds> TakeQuantifier() {
    if (Take("*")) return Bounds{};
    if (Take("+")) return Bounds{.min = 1};
    if (Take("?")) return Bounds{.max = 1};
    const size_t start = pos_;
    if (const std::optional<int32_t> min = Take("{") ? TakeCount() : std::nullopt) {
      const int32_t max = Take(",") ? TakeCount().value_or(kUnbounded) : *min;
      if (Take("}")) return Bounds{*min, max};
    }
    pos_ = start;
    return std::nullopt;
  }

  std::optional<int32_t> TakeCount() {
    const size_t start = pos_;
    int64_t count = 0;
    for (; !AtEnd() && absl::ascii_isdigit(pattern_[pos_]); ++pos_) {
      count = std::min<int64_t>(count * 10 + (pattern_[pos_] - '0'), kUnbounded - 1);
    }
    return pos_ == start ? std::nullopt : std::optional<int32_t>(count);
  }

  absl::StatusOr<RegexTree> ReadAtom() {
    if (Take("(")) return ReadGroup();
    if (Take("^") || Take("\\A")) return RegexTree{.kind = RegexTree::kStart};
    if (Take("\\Z") || Take("\\z")) return RegexTree{.kind = RegexTree::kEnd};
    if (Take("$")) return Dollar();
    if (Take(".")) return Agreed(DotReadings());
    if (Sees("{,")) return Refused("{, with no lower bound");
    if (Sees("\\b") || Sees("\\B")) return Refused("a word boundary");
    if (const bool bracket = Take("["); bracket || SeesClassEscape()) {
      ASSIGN_OR_RETURN(const Readings readings, bracket ? ReadClass() : ReadClassEscape());
      if (!budget_.Spend(readings.size())) return budget_.status();
      return Agreed(readings);
    }
    ASSIGN_OR_RETURN(const char32_t c, ReadChar());
    return OneChar(c);
  }

  // What must match is what both dialects match, and what must not is what either does.
  RegexTree Agreed(const Readings& readings) const {
    const auto& [script, python] = readings;
    return {.kind = RegexTree::kChars, .chars = forbidden_ ? script | python : script & python};
  }

  // Python's also matches before a last newline.
  RegexTree Dollar() {
    RegexTree end = {.kind = RegexTree::kEnd};
    if (!forbidden_) return end;
    ++lookaheads_;
    return Around(RegexTree::kAhead,
                  {.parts = {Around(RegexTree::kRepeat, OneChar('\n'), {.max = 1}), end}});
  }

  absl::StatusOr<RegexTree> ReadGroup() {
    if (Sees("?<=") || Sees("?<!")) return Refused("a lookbehind");
    const bool ahead = Take("?=");
    const bool not_ahead = !ahead && Take("?!");
    if (ahead || not_ahead) {
      ++lookaheads_;
    } else if (Take("?<") || Take("?P<")) {
      while (!AtEnd() && (absl::ascii_isalnum(pattern_[pos_]) || Sees("_"))) ++pos_;
      if (!Take(">")) return Malformed("a bad name of a group");
    } else if (!Take("?:") && Sees("?")) {
      return Refused("a flag or a special group");
    }
    if (++depth_ > kMaxNesting) return Invalid("nests groups more than ", kMaxNesting, " deep");
    forbidden_ ^= not_ahead;
    ASSIGN_OR_RETURN(RegexTree body, ReadChoice());
    forbidden_ ^= not_ahead;
    --depth_;
    if (!Take(")")) return Malformed("an unmatched (");
    if (!ahead && !not_ahead) return body;
    return Around(ahead ? RegexTree::kAhead : RegexTree::kNotAhead, std::move(body));
  }

  absl::StatusOr<Readings> ReadClass() {
    const bool negated = Take("^");
    if (Sees("]")) return Refused("a class that starts with ]");
    Readings all;
    std::vector<CharSet::Range> ranges;
    while (!Take("]")) {
      if (AtEnd()) return Malformed("an unmatched [");
      if (Sees("[:")) return Refused("a POSIX class");
      if (SeesClassEscape()) {
        ASSIGN_OR_RETURN(const Readings more, ReadClassEscape());
        all = {all.script | more.script, all.python | more.python};
        if (!budget_.Spend(all.size() + more.size())) return budget_.status();
        continue;
      }
      ASSIGN_OR_RETURN(const char32_t first, ReadChar());
      char32_t last = first;
      if (!Sees("-]") && Take("-")) {
        if (AtEnd() || SeesClassEscape()) return Malformed("a range with no end");
        ASSIGN_OR_RETURN(last, ReadChar());
        if (last < first) return Malformed("a range with its ends reversed");
      }
      ranges.push_back({first, last});
    }
    const CharSet listed = CharSet::Of(std::move(ranges));
    all = {all.script | listed, all.python | listed};
    return negated ? all.Complement() : all;
  }

  bool SeesClassEscape() const {
    return Sees("\\") && pos_ + 1 < pattern_.size() &&
           std::string_view("dDwWsSpP").find(pattern_[pos_ + 1]) != std::string_view::npos;
  }

  absl::StatusOr<Readings> ReadClassEscape() {
    const char letter = pattern_[pos_ + 1];
    pos_ += 2;
    Readings readings;
    if (const char kind = absl::ascii_tolower(letter); kind != 'p') {
      readings = kind == 'd' ? DigitReadings() : kind == 'w' ? WordReadings() : SpaceReadings();
    } else {
      const size_t end = pattern_.find('}', pos_);
      if (!Take("{") || end == std::string_view::npos) return Malformed("\\p without a {name}");
      const std::string_view name = pattern_.substr(pos_, end - pos_);
      readings = Readings::Same(CharSet::OfCategory(name));
      if (readings.script.empty()) return Refused(Cat("the property ", Quote(name)));
      if (!budget_.Spend(2000)) return budget_.status();
      pos_ = end + 1;
    }
    return absl::ascii_isupper(letter) ? readings.Complement() : readings;
  }

  // One character, as itself or escaped.
  absl::StatusOr<char32_t> ReadChar() {
    if (!Take("\\")) return NextChar(pattern_, pos_);
    if (AtEnd()) return Malformed("a backslash at its end");
    const char32_t c = NextChar(pattern_, pos_);
    if (c >= 0x80 || !absl::ascii_isalnum(c)) return c;
    if (const size_t i = std::string_view("btnvfr").find(c); i != std::string_view::npos) {
      return static_cast<char32_t>('\b' + i);
    }
    if (c == '0' && (AtEnd() || !absl::ascii_isdigit(pattern_[pos_]))) return U'\0';
    if (absl::ascii_isdigit(c)) return Refused("a backreference or an octal escape");
    if (c == 'x') return ReadHex(2);
    if (c == 'U') return ReadHex(8);
    if (c == 'u') return ReadUnicodeEscape();
    return Refused(Cat("the escape ", pattern_.substr(pos_ - 2, 2)));
  }

  absl::StatusOr<char32_t> ReadUnicodeEscape() {
    if (Take("{")) {
      ASSIGN_OR_RETURN(const char32_t c, ReadHex(pattern_.find('}', pos_) - pos_));
      Take("}");
      return c;
    }
    ASSIGN_OR_RETURN(const char32_t unit, ReadHex(4));
    const size_t after = pos_;
    if (unit >> 10 == 0xD800 >> 10 && Take("\\u")) {
      const char32_t low = ReadHex(4).value_or(0);
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF);
    }
    pos_ = after;
    return unit;
  }

  absl::StatusOr<char32_t> ReadHex(size_t digits) {
    const std::string_view text = pattern_.substr(pos_, digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
    if (error != std::errc() || end - text.data() != digits || value > kLastChar) {
      return Malformed("a bad hexadecimal escape");
    }
    pos_ += digits;
    return value;
  }

  std::string_view pattern_;
  Budget& budget_;
  size_t pos_ = 0;
  int depth_ = 0;
  int lookaheads_ = 0;
  bool forbidden_;  // Whether the reading is wide here. Each negative lookahead turns it.
};

}  // namespace

absl::StatusOr<RegexTree> RegexTree::Parse(std::string_view pattern, Reading reading,
                                           Budget& budget) {
  if (pattern.size() > kMaxPatternBytes) {
    return Invalid("has ", pattern.size(), " bytes, and the limit is ", kMaxPatternBytes);
  }
  if (!IsValidUtf8(pattern)) return Invalid("is not valid UTF-8");
  if (!budget.Spend(10 * pattern.size())) return budget.status();
  return RegexReader(pattern, reading, budget).Read();
}

}  // namespace sardine::grammar
