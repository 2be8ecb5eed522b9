// Comparing pieces of prompts. They are compared an atom at a time, so that no tag or word is ever
// split, and whitespace is passed over. An atom is a tag, as <a b> or [A], a word or a character.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"

namespace sardine::tools {

inline bool IsOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }
inline bool IsWordChar(char c) { return absl::ascii_isalnum(c) || c == '_'; }
inline bool Shows(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The first place from `at` on that is not whitespace.
inline size_t SkipSpace(std::string_view text, size_t at = 0) {
  while (at < text.size() && absl::ascii_isspace(text[at])) ++at;
  return at;
}
// Whether it is all whitespace of ASCII. It need not be valid UTF-8.
inline bool IsBlank(std::string_view text) { return SkipSpace(text) == text.size(); }

// Each leftmost and longest of the firsts becomes its second.
using Replacements = std::vector<std::pair<std::string, std::string>>;
std::string Replaced(std::string_view text, const Replacements& replacements);

std::string_view Trimmed(std::string_view text);
std::string_view LeadingSpace(std::string_view text);
std::string_view TrailingSpace(std::string_view text);

std::vector<std::string_view> Atoms(std::string_view text);
bool IsTag(std::string_view atom);

// The part of `text` up to the last atom that it starts with as `other` does.
std::string_view CommonStart(std::string_view text, std::string_view other);
// The part of `text` from the first atom that it ends with as `other` does.
std::string_view CommonEnd(std::string_view text, std::string_view other);

// The rest of `text`, if it has those atoms at that end.
std::optional<std::string_view> WithoutStart(std::string_view text, std::string_view start);
std::optional<std::string_view> WithoutEnd(std::string_view text, std::string_view end);

}  // namespace sardine::tools
