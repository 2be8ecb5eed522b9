#include "server/tools/pattern.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "server/tools/atoms.h"
#include "server/tools/token_codes.h"

namespace sardine::tools {
namespace {

// Of a run of whitespace, and of what fills a slot.
constexpr size_t kMaxRunBytes = 128;

// Whether a model may put whitespace between two characters of a pattern that has none there.
bool MayBeSpaced(char before, char after) {
  return IsOneOf(before, ">[]{},:(") || IsOneOf(after, "<[]{},):") || after == kCodeStart ||
         (before == kKeySlot && after == '=');
}

class Matcher {
 public:
  Matcher(std::string_view pattern, std::string_view text, const MatchContext& context)
      : pattern_(pattern), text_(text), context_(context) {}

  Match Run() {
    found_.kind = From(0, 0);
    return found_;
  }

 private:
  // From byte `p` of the pattern and byte `t` of the text.
  Match::Kind From(size_t p, size_t t) {
    for (; p < pattern_.size(); ++p, ++t) {
      const size_t solid = SkipSpace(pattern_, p);
      if (solid > p || (p > 0 && MayBeSpaced(pattern_[p - 1], pattern_[p]))) {
        t = SkipSpace(text_.substr(0, t + kMaxRunBytes), t);
      }
      p = solid;
      if (t == text_.size()) return Match::kMaybe;
      if (IsSlot(pattern_[p])) return InSlot(p, t);
      if (pattern_[p] != text_[t]) return Match::kNo;
    }
    found_.size = t;
    const bool is_word = p > 0 && std::ranges::all_of(pattern_, IsWordChar);
    if (!is_word && !pattern_.ends_with(kNameSlot)) return Match::kYes;
    // A word must not be the start of a longer one.
    if (t == text_.size()) return context_.ended ? Match::kYes : Match::kMaybe;
    return IsWordChar(text_[t]) || text_[t] == '-' || text_[t] == '.' ? Match::kNo : Match::kYes;
  }

  Match::Kind InSlot(size_t p, size_t t) {
    const char slot = pattern_[p];
    if (slot == kNameSlot) return InName(p, t);
    if (slot == kKeySlot && !context_.key.empty()) return InWord(context_.key, p, t);
    if (slot == kAnySlot) return InAny(p, t);
    const char next = p + 1 < pattern_.size() ? pattern_[p + 1] : ' ';
    const auto belongs = [&](char c) {
      if (slot == kIndexSlot) return absl::ascii_isdigit(c);
      if (c == next || c == kCodeStart || IsOneOf(c, "<>\"\n")) return false;
      // Only a name that something leads up to may have punctuation.
      return IsWordChar(c) || IsOneOf(c, "-.$@") || !absl::ascii_isascii(c) ||
             (slot == kKeySlot ? p > 0 : c == ':');
    };
    size_t end = t;
    while (end < text_.size() && end - t <= kMaxRunBytes && belongs(text_[end])) ++end;
    if (end == t || end - t > kMaxRunBytes || text_[t] == '/') return Match::kNo;
    if (end == text_.size()) return Match::kMaybe;
    if (slot == kKeySlot) found_.key = text_.substr(t, end - t);
    return From(p + 1, end);
  }

  Match::Kind InWord(std::string_view word, size_t p, size_t t) {
    const std::string_view rest = text_.substr(t);
    if (rest.starts_with(word)) return From(p + 1, t + word.size());
    return word.starts_with(rest) ? Match::kMaybe : Match::kNo;
  }

  Match::Kind InName(size_t p, size_t t) {
    if (!found_.name.empty()) return InWord(found_.name, p, t);
    if (context_.tools == nullptr) return Match::kNo;
    for (size_t size = 1; t + size <= text_.size(); ++size) {
      const std::string_view name = text_.substr(t, size);
      const auto tool = context_.tools->lower_bound(name);
      if (tool == context_.tools->end() || !tool->first.starts_with(name)) return Match::kNo;
      if (tool->first != name) continue;
      found_.name = name;
      if (const Match::Kind kind = From(p + 1, t + size); kind != Match::kNo) return kind;
      found_.name = {};
    }
    return Match::kMaybe;
  }

  Match::Kind InAny(size_t p, size_t t) {
    constexpr size_t kMaxAnyBytes = 32;
    for (size_t end = t; end <= t + kMaxAnyBytes; ++end) {
      if (const Match::Kind kind = From(p + 1, end); kind != Match::kNo) return kind;
      if (text_[end] == '\n' || text_[end] == kCodeStart) break;
    }
    return Match::kNo;
  }

  const std::string_view pattern_;
  const std::string_view text_;
  const MatchContext& context_;
  Match found_;
};

}  // namespace

std::string Filled(std::string_view pattern, char slot, std::string_view text) {
  return Replaced(pattern, {{std::string(1, slot), std::string(text)}});
}

Match MatchPattern(std::string_view pattern, std::string_view text, const MatchContext& context) {
  return Matcher(pattern, text, context).Run();
}

Match MatchFirst(std::span<const std::string> patterns, std::string_view text,
                 const MatchContext& context) {
  Match first;
  for (size_t i = 0; i < patterns.size(); ++i) {
    Match match = MatchPattern(patterns[i], text, context);
    match.which = i;
    if (match.kind == Match::kYes || (match.kind == Match::kMaybe && !context.ended)) return match;
    if (first.kind == Match::kNo) first = match;
  }
  return first;
}

}  // namespace sardine::tools
