#include "engine/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/utf8.h"

namespace sardine::text {
namespace {

bool InCategories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(c));
  return category >= first && category <= last;
}

// Letters in circles and squares: symbols by category, yet Alphabetic.
bool IsEnclosedLetter(char32_t c) {
  return (c >= 0x24B6 && c <= 0x24E9) || (c >= 0x1F130 && c <= 0x1F149) ||
         (c >= 0x1F150 && c <= 0x1F169) || (c >= 0x1F170 && c <= 0x1F189);
}

int CombiningClass(int32_t c) { return utf8proc_get_property(c)->combining_class; }

void Decompose(char32_t c, bool compatible, std::vector<int32_t>& chars) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  int32_t parts[32];  // The longest decomposition, of U+FDFA, has 18.
  const auto count =
      utf8proc_decompose_char(static_cast<int32_t>(c), parts, std::ssize(parts), options, nullptr);
  SARDINE_CHECK(count >= 0 && count <= std::ssize(parts));
  chars.insert(chars.end(), parts, parts + count);
}

// Sorts each run of marks by class, keeping the order of equals. utf8proc's own ordering takes
// quadratic time on a long run.
void OrderMarks(std::vector<int32_t>& chars) {
  std::vector<std::tuple<int, size_t, int32_t>> run;  // Class, position, character.
  for (size_t end = 0; end <= chars.size(); ++end) {
    if (const int rank = end < chars.size() ? CombiningClass(chars[end]) : 0; rank != 0) {
      run.emplace_back(rank, end, chars[end]);
      continue;
    }
    std::ranges::sort(run);
    for (size_t i = 0; i < run.size(); ++i) chars[end - run.size() + i] = std::get<2>(run[i]);
    run.clear();
  }
}

void Compose(std::vector<int32_t>& chars) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  chars.resize(utf8proc_normalize_utf32(chars.data(), std::ssize(chars), options));
}

// Whether `c` is sure not to combine with what comes before it. U+11A7 is named because utf8proc
// takes it for an empty final consonant, and drops it after a Hangul syllable.
bool StartsSegment(char32_t c) { return c < 0x80 || c == 0x11A7; }

}  // namespace

bool IsSpace(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || InCategories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool IsNumber(char32_t c) {
  if (c < 0x80) return absl::ascii_isdigit(c);
  return InCategories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool IsMark(char32_t c) { return InCategories(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }

bool IsAccent(char32_t c) {
  return c >= 0x80 && InCategories(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool IsControl(char32_t c) {
  if (c < 0x80) return absl::ascii_iscntrl(c);
  return InCategories(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool IsPunctuation(char32_t c) {
  if (c < 0x80) return absl::ascii_ispunct(c);
  return InCategories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool IsWordChar(char32_t c) {
  // The first range holds the letters, the marks, Nd and Nl.
  return InCategories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         InCategories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || IsEnclosedLetter(c) ||
         c == 0x200C || c == 0x200D;
}

std::string_view StripLeadingSpace(std::string_view text) {
  while (!text.empty() && IsSpace(FirstChar(text))) text.remove_prefix(CharSize(FirstChar(text)));
  return text;
}

std::string_view StripTrailingSpace(std::string_view text) {
  while (!text.empty() && IsSpace(LastChar(text))) text.remove_suffix(CharSize(LastChar(text)));
  return text;
}

size_t GraphemeSize(std::string_view text) {
  size_t end = 0;
  int32_t state = 0;
  for (char32_t last = NextChar(text, end); end < text.size();) {
    size_t pos = end;
    const char32_t next = NextChar(text, pos);
    if (last < 0x80 && next < 0x80 && last != '\r') break;
    if (utf8proc_grapheme_break_stateful(static_cast<int32_t>(last), static_cast<int32_t>(next),
                                         &state))
      break;
    last = next;
    end = pos;
  }
  return end;
}

std::string ToLowercase(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (size_t pos = 0; pos < text.size();) {
    const char32_t c = NextChar(text, pos);
    if (c < 0x80) {
      out += absl::ascii_tolower(c);
      continue;
    }
    AppendChar(utf8proc_tolower(static_cast<int32_t>(c)), out);
    // The dotted capital I is the one letter whose lower case is two characters.
    if (c == 0x130) AppendChar(0x307, out);
  }
  return out;
}

std::string ToNormalForm(std::string_view text, NormalForm form) {
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const bool composed = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const auto is_ascii = [&](size_t pos) {
    return pos == text.size() || absl::ascii_isascii(text[pos]);
  };
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> segment;
  for (size_t pos = 0; pos < text.size();) {
    if (is_ascii(pos) && is_ascii(pos + 1)) {
      out += text[pos++];
      continue;
    }
    segment.clear();
    do {
      Decompose(NextChar(text, pos), compatible, segment);
    } while (pos < text.size() && !StartsSegment(FirstChar(text.substr(pos))));
    OrderMarks(segment);
    if (composed) Compose(segment);
    for (const int32_t c : segment) AppendChar(c, out);
  }
  return out;
}

}  // namespace sardine::text
