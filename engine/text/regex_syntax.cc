#include "engine/text/regex_syntax.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/regex_classes.h"

namespace sardine::text {
namespace {

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<std::string> Run() && {
    if (Take("(?i)")) {
      out_ = "(?i)";
      caseless_ = true;
    }
    while (!rest_.empty()) {
      item_ = rest_;
      RETURN_IF_ERROR(brackets_ > 0 ? BracketItem() : Item());
    }
    if (brackets_ > 0) return Invalid("a class lacks its closing bracket");
    return std::move(out_);
  }

 private:
  struct Group {
    size_t start;
    bool was_caseless;
  };

  bool Take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view TakeUpTo(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  absl::Status Emit(std::string_view text) {
    out_ += text;
    return absl::OkStatus();
  }

  absl::Status Refuse(std::string_view what) const {
    return Unsupported(what, " is not supported, at ", Quote(item_.substr(0, 12)));
  }

  absl::Status Item() {
    if (Take("(")) return OpenGroup();
    if (Take(")")) return CloseGroup();
    if (Take("{")) return Interval();
    if (std::string_view("*+?|").find(rest_[0]) != std::string_view::npos) return Emit(TakeUpTo(1));
    atom_ = out_.size();
    if (Take("\\")) return Escape();
    if (Take("[")) return OpenBracket();
    return Literal();
  }

  absl::Status BracketItem() {
    if (Take("\\")) return Escape();
    if (Take("[")) return OpenBracket();
    if (Take("]")) return CloseBracket();
    if (Take("&&")) return Refuse("an intersection of classes");
    if (Take("-]")) {
      rest_ = item_.substr(1);
      return Emit("\\-");
    }
    return Literal();
  }

  // PCRE2 has no nested classes, so an inner one is dissolved into the outer.
  absl::Status OpenBracket() {
    if (brackets_ > 0 && Take(":")) return PosixBracket();
    const bool negated = Take("^");
    if (brackets_++ == 0) {
      negated_ = negated;
    } else if (negated) {
      return Refuse("a negated class within a class");
    }
    // At the start of a class these stand for themselves.
    if (rest_.find_first_of("]-.:=^") == 0) out_ += Cat("\\", TakeUpTo(1));
    return absl::OkStatus();
  }

  // PCRE2 has no way to put a complement among a class's members, so those become alternatives.
  absl::Status CloseBracket() {
    if (--brackets_ > 0) return absl::OkStatus();
    const std::string members = out_.substr(atom_);
    out_.resize(atom_);
    if (complements_.empty()) return Emit(Cat(negated_ ? "[^" : "[", members, "]"));
    std::string any = members.empty() ? "" : Cat("[", members[0] == '^' ? "\\" : "", members, "]");
    for (const std::string& others : std::exchange(complements_, {})) {
      any += Cat(any.empty() ? "" : "|", "[^", others, "]");
    }
    return Emit(negated_ ? Cat("(?:(?!", any, ")(?s:.))") : Cat("(?>", any, ")"));
  }

  absl::Status PosixBracket() {
    const bool negated = Take("^");
    const std::optional<NamedClass> named = FindPosixClass(TakeUpTo(rest_.find(':')));
    if (!named || !Take(":]")) return Refuse("this POSIX class");
    if (caseless_) return Refuse("ignoring case with a POSIX class");
    return Class(named->members, named->negated != negated);
  }

  absl::Status OpenGroup() {
    groups_.push_back({out_.size(), caseless_});
    if (Take("?i:")) {
      caseless_ = true;
      return Emit("(?i:");
    }
    if (Take("?m:")) return Emit("(?s:");
    for (const std::string_view kind : {"?:", "?=", "?!", "?<=", "?<!", "?>"}) {
      if (Take(kind)) return Emit(Cat("(", kind));
    }
    if (Take("?") || Take("*")) return Refuse("this kind of group");
    return Emit("(?:");
  }

  absl::Status CloseGroup() {
    if (groups_.empty()) return Invalid("a parenthesis closes no group");
    atom_ = groups_.back().start;
    caseless_ = groups_.back().was_caseless;
    groups_.pop_back();
    return Emit(")");
  }

  absl::Status Interval() {
    const size_t size = rest_.find_first_not_of("0123456789,");
    const std::string_view bounds = rest_.substr(0, size);
    const auto commas = std::ranges::count(bounds, ',');
    if (size == std::string_view::npos || rest_[size] != '}' || commas > 1 || commas == size) {
      atom_ = out_.size();
      return Emit("\\{");
    }
    rest_.remove_prefix(size + 1);
    out_ += Cat(bounds[0] == ',' ? "{0" : "{", bounds, "}");
    // To Oniguruma, x{1,3}+ is not possessive and x{2}? is not lazy: each repeats a repeat.
    if (rest_.starts_with('+') || (commas == 0 && rest_.starts_with('?'))) {
      out_.insert(atom_, "(?:");
      out_ += ')';
    }
    return absl::OkStatus();
  }

  // Ignoring case, Oniguruma matches one character with several (a sharp s with "ss", a ligature
  // with its letters), and PCRE2 does not.
  absl::Status Literal() {
    const std::string pair = absl::AsciiStrToLower(std::string(rest_.substr(0, 2)));
    const bool ligature = brackets_ == 0 && (pair == "ss" || pair == "st" || pair == "ff" ||
                                             pair == "fi" || pair == "fl");
    if (caseless_ && (ligature || !absl::ascii_isascii(rest_[0]))) {
      return Refuse("case folding that may change the length");
    }
    return Emit(TakeUpTo(CharSize(FirstChar(rest_))));
  }

  absl::Status Escape() {
    if (rest_.empty()) return Invalid("it ends with a backslash");
    if (!absl::ascii_isascii(rest_[0])) return Literal();
    const std::string_view name = TakeUpTo(1);
    const auto is_one_of = [&](std::string_view names) {
      return names.find(name) != std::string_view::npos;
    };
    if (!absl::ascii_isalnum(name[0]) || is_one_of("tnrfaedDAzZ")) return Emit(Cat("\\", name));
    if (name == "v") return Emit(R"(\x{B})");
    if (is_one_of("hH")) return Class(kHexDigitMembers, name == "H");
    if (is_one_of("sS")) return Class(kSpaceMembers, name == "S");
    if (caseless_) return Refuse("ignoring case with this escape");
    if (is_one_of("pP")) return Property(name);
    if (is_one_of("xu")) return CodePoint(name);
    if (is_one_of("wW")) return Class(WordMembers(brackets_ > 0), name == "W");
    if (brackets_ > 0) return Refuse("this escape in a class");
    const std::string w = Cat("[", WordMembers(false), "]");
    if (name == "b") return Emit(Cat("(?(?<=", w, ")(?!", w, ")|(?=", w, "))"));
    if (name == "B") return Emit(Cat("(?(?<=", w, ")(?=", w, ")|(?!", w, "))"));
    return Refuse("this escape");
  }

  absl::Status Class(std::string_view members, bool negated) {
    if (brackets_ == 0) return Emit(Cat(negated ? "[^" : "[", members, "]"));
    if (!negated) return Emit(members);
    complements_.emplace_back(members);
    // Or a hyphen after it would make a range of its neighbours.
    return Take("-") ? Emit("\\-") : absl::OkStatus();
  }

  absl::Status Property(std::string_view letter) {
    if (!Take("{")) return Refuse("a property without braces");
    const bool negated = Take("^") != (letter == "P");
    const std::string_view name = TakeUpTo(rest_.find('}'));
    if (!Take("}")) return Invalid("a property lacks its closing brace");
    if (const std::optional<NamedClass> named = FindPropertyClass(name, brackets_ > 0)) {
      return Class(named->members, named->negated != negated);
    }
    return Emit(Cat(negated ? "\\P{" : "\\p{", PcreProperty(name), "}"));
  }

  absl::Status CodePoint(std::string_view letter) {
    if (letter == "u") return Emit(Cat("\\x{", TakeUpTo(4), "}"));
    if (Take("{")) return Emit(Cat("\\x{", TakeUpTo(rest_.find('}') + 1)));
    const std::string_view digits = TakeUpTo(2);
    // From \x80 on, Oniguruma reads one byte of a character.
    if (digits >= "8") return Refuse("a raw byte");
    return Emit(Cat("\\x{", digits, "}"));
  }

  std::string_view rest_;
  std::string_view item_;  // The pattern from the current item on, for messages.
  std::string out_;
  size_t atom_ = 0;  // Where in `out_` the thing starts that a quantifier would repeat.
  std::vector<Group> groups_;
  int brackets_ = 0;
  bool negated_ = false;                  // Whether the outermost open class is.
  std::vector<std::string> complements_;  // It also holds all that each of these lacks.
  bool caseless_ = false;
};

}  // namespace

absl::StatusOr<std::string> TranslateRegex(std::string_view pattern) {
  constexpr size_t kMaxBytes = 32768;
  if (pattern.size() > kMaxBytes) return Invalid("it is longer than ", kMaxBytes, " bytes");
  return Translator(pattern).Run();
}

}  // namespace sardine::text
