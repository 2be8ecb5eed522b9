#include "server/tools/atoms.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/utf8.h"

namespace sardine::tools {
namespace {

// Of the tag that `text` starts with, or 0.
size_t TagSize(std::string_view text) {
  constexpr size_t kMaxTagBytes = 96;
  text = text.substr(0, kMaxTagBytes);
  size_t end = std::string_view::npos;
  if (text.starts_with('<')) end = text.find_first_of("<>\n", 1);
  if (text.starts_with('[')) end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/ ", 1);
  const bool closed = end < text.size() && text[end] == (text[0] == '<' ? '>' : ']');
  return closed && end > 1 ? end + 1 : 0;
}

size_t AtomSize(std::string_view text) {
  if (const size_t tag = TagSize(text); tag > 0) return tag;
  const size_t word = std::ranges::find_if_not(text, IsWordChar) - text.begin();
  return word > 0 ? word : FirstUnit(text).size;
}

}  // namespace

std::string Replaced(std::string_view text, const Replacements& replacements) {
  return absl::StrReplaceAll({text.data(), text.size()}, replacements);
}

std::string_view LeadingSpace(std::string_view text) { return text.substr(0, SkipSpace(text)); }

std::string_view TrailingSpace(std::string_view text) {
  size_t end = text.size();
  while (end > 0 && absl::ascii_isspace(text[end - 1])) --end;
  return text.substr(end);
}

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(SkipSpace(text));
  text.remove_suffix(TrailingSpace(text).size());
  return text;
}

std::vector<std::string_view> Atoms(std::string_view text) {
  std::vector<std::string_view> atoms;
  for (size_t at = SkipSpace(text); at < text.size(); at = SkipSpace(text, at)) {
    at += atoms.emplace_back(text.substr(at, AtomSize(text.substr(at)))).size();
  }
  return atoms;
}

bool IsTag(std::string_view atom) { return !atom.empty() && TagSize(atom) == atom.size(); }

std::string_view CommonStart(std::string_view text, std::string_view other) {
  const std::vector<std::string_view> own = Atoms(text);
  const auto end = std::ranges::mismatch(own, Atoms(other)).in1;
  return text.substr(0, end == own.begin() ? 0 : end[-1].end() - text.begin());
}

std::string_view CommonEnd(std::string_view text, std::string_view other) {
  const std::vector<std::string_view> own = Atoms(text);
  const std::vector<std::string_view> others = Atoms(other);
  const auto start = std::mismatch(own.rbegin(), own.rend(), others.rbegin(), others.rend()).first;
  return text.substr(start == own.rbegin() ? text.size() : start[-1].begin() - text.begin());
}

std::optional<std::string_view> WithoutStart(std::string_view text, std::string_view start) {
  const std::string_view common = CommonStart(text, start);
  if (Atoms(common).size() < Atoms(start).size()) return std::nullopt;
  return text.substr(common.size());
}

std::optional<std::string_view> WithoutEnd(std::string_view text, std::string_view end) {
  const std::string_view common = CommonEnd(text, end);
  if (Atoms(common).size() < Atoms(end).size()) return std::nullopt;
  return text.substr(0, text.size() - common.size());
}

}  // namespace sardine::tools
