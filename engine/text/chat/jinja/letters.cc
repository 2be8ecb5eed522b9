// The part of strings.h that needs Unicode's tables.
#include <utf8proc.h>

#include <array>

#include "base/utf8.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

constexpr char32_t kSharpS = 0xDF;
constexpr char32_t kDottedI = 0x130;
constexpr char32_t kSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

utf8proc_category_t Category(char32_t c) { return utf8proc_category(static_cast<int32_t>(c)); }
char32_t Lower(char32_t c) { return utf8proc_tolower(static_cast<int32_t>(c)); }
char32_t Upper(char32_t c) { return utf8proc_toupper(static_cast<int32_t>(c)); }
char32_t Title(char32_t c) { return utf8proc_totitle(static_cast<int32_t>(c)); }

bool IsUpper(char32_t c) { return Category(c) == UTF8PROC_CATEGORY_LU || Lower(c) != c; }
bool IsLower(char32_t c) {
  return Category(c) == UTF8PROC_CATEGORY_LL || c == 0xAA || c == 0xBA || Upper(c) != c;
}
bool IsCased(char32_t c) { return IsUpper(c) || IsLower(c); }

// Whether it is passed over in deciding if a sigma ends a word.
bool IsCaseIgnorable(char32_t c) {
  const utf8proc_category_t category = Category(c);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || c == '\'' || c == '.' || c == ':' || c == 0xB7 ||
         c == 0x2018 || c == 0x2019;
}

bool EndsWord(std::string_view before, std::string_view after) {
  while (!before.empty() && IsCaseIgnorable(LastChar(before))) {
    before.remove_suffix(CharSize(LastChar(before)));
  }
  while (!after.empty() && IsCaseIgnorable(FirstChar(after))) {
    after.remove_prefix(CharSize(FirstChar(after)));
  }
  return !before.empty() && IsCased(LastChar(before)) &&
         (after.empty() || !IsCased(FirstChar(after)));
}

// A letter such as ß or ﬁ has no capital of its own, and becomes the letters that it folds to.
void AppendCapital(char32_t c, bool title, std::string& out) {
  std::array<int32_t, 4> folded = {};
  int unused = 0;
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(c), folded.data(), folded.size(),
                                             UTF8PROC_CASEFOLD, &unused);
  const bool has_title = Category(c) == UTF8PROC_CATEGORY_LT || (Title(c) != c && c != kSharpS);
  if (count < 2 || count > 4 || Category(c) == UTF8PROC_CATEGORY_LU || (title && has_title)) {
    AppendChar(title ? Title(c) : Upper(c), out);
    return;
  }
  for (int i = 0; i < count; ++i) {
    AppendChar(title && i > 0 && IsCased(folded[0]) ? folded[i] : Upper(folded[i]), out);
  }
}

bool PrecedesWord(char32_t c) {
  return IsBlank(c) || c == '-' || c == '(' || c == '{' || c == '[' || c == '<';
}

}  // namespace

bool IsLetter(char32_t c) {
  return Category(c) >= UTF8PROC_CATEGORY_LU && Category(c) <= UTF8PROC_CATEGORY_LO;
}

bool IsDigit(char32_t c) { return Category(c) == UTF8PROC_CATEGORY_ND; }

bool IsPrintable(char32_t c) {
  return c == ' ' || (Category(c) != UTF8PROC_CATEGORY_CN && Category(c) < UTF8PROC_CATEGORY_ZS);
}

Text ChangeCase(Heap& heap, Text text, Case to) {
  const std::string_view bytes = text.view();
  TextBuilder out(heap);
  std::string changed;
  bool capital = to != Case::kLower;
  for (size_t at = 0; at < bytes.size();) {
    const size_t start = at;
    const char32_t c = NextChar(bytes, at);
    changed.clear();
    if (capital) {
      AppendCapital(c, to == Case::kCapitalized || to == Case::kTitle, changed);
    } else if (c == kDottedI) {
      changed = "i\u0307";
    } else {
      const bool final = c == kSigma && EndsWord(bytes.substr(0, start), bytes.substr(at));
      AppendChar(final ? kFinalSigma : Lower(c), changed);
    }
    out.Add(changed, text.Between(start, at).Typed());
    capital = to == Case::kUpper || (to == Case::kTitle && !IsCased(c)) ||
              (to == Case::kWords && PrecedesWord(c));
  }
  return out.text();
}

bool HasOnlyCase(Heap& heap, std::string_view text, bool upper) {
  bool any = false;
  for (size_t at = 0; at < text.size();) {
    heap.Step();
    const char32_t c = NextChar(text, at);
    if (upper ? IsLower(c) : IsUpper(c)) return false;
    any |= IsCased(c);
  }
  return any;
}

}  // namespace sardine::jinja
