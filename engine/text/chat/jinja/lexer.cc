#include "engine/text/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "base/utf8.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

// With every kind of line end as \n, and without the last one.
std::string CleanLines(std::string_view source) {
  std::string clean;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) clean += source[i] == '\r' ? '\n' : source[i];
  }
  if (clean.ends_with('\n')) clean.pop_back();
  return clean;
}

// Undoes the escape whose backslash has just been removed from `text`.
void Unescape(std::string_view& text, std::string& out) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  const char kind = text[0];
  const size_t hex_digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
  if (hex_digits > 0 || (kind >= '0' && kind <= '7')) {
    const std::string_view digits = hex_digits > 0 ? text.substr(1, hex_digits) : text.substr(0, 3);
    uint32_t c = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), c, hex_digits > 0 ? 16 : 8)
            .ptr;
    if (end < digits.data() + hex_digits || c > 0x10FFFF || (c >= 0xD800 && c < 0xE000)) {
      Fail("an escape in a string is not a character");
    }
    AppendChar(c, out);
    text.remove_prefix(end - text.data());
  } else if (kLetters.find(kind) != kNotFound || kind == '\n') {
    if (kind != '\n') out += kMeanings[kLetters.find(kind)];
    text.remove_prefix(1);
  } else if (kind == 'N') {
    Fail("the escape \\N is not supported");
  } else {
    out += '\\';
  }
}

// The end of the digits at `at`, between which there may be single underscores.
size_t DigitsEnd(std::string_view text, size_t at, bool hex = false) {
  const auto digit = [&](size_t i) {
    return i < text.size() && (hex ? absl::ascii_isxdigit(text[i]) : absl::ascii_isdigit(text[i]));
  };
  while (digit(at)) at += text.substr(at + 1).starts_with('_') && digit(at + 2) ? 2 : 1;
  return at;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t open = rest_.find('{');
      while (open != kNotFound && rest_.substr(open + 1, 1).find_first_of("{%#") == kNotFound) {
        open = rest_.find('{', open + 1);
      }
      if (open == kNotFound) {
        Add(Token::kData, rest_);
        Advance(rest_.size());
        break;
      }
      const char kind = rest_[open + 1];
      DataAndOpening(open);
      if (kind == '#') {
        Comment();
      } else if (kind == '{') {
        Tag(Token::kPrintBegin, Token::kPrintEnd, "}}");
      } else if (!Raw()) {
        Tag(Token::kTagBegin, Token::kTagEnd, "%}");
      }
    }
    Add(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Add(Token::Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), line_});
  }

  void Advance(size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    rest_.remove_prefix(size);
  }

  void AdvanceTo(std::string_view rest) { Advance(rest_.size() - rest.size()); }

  // The byte before what is left. The source starts as a line does.
  char Previous() const {
    return rest_.size() == source_.size() ? '\n' : source_[source_.size() - rest_.size() - 1];
  }

  // Takes the text before the tag at `open`, less what that strips, then its opening and its sign.
  void DataAndOpening(size_t open) {
    std::string_view data = rest_.substr(0, open);
    const std::string_view sign = rest_.substr(open + 2, 1);
    if (sign == "-") {
      data = DropLastBlanks(data);
    } else if (sign != "+" && rest_[open + 1] != '{') {
      const size_t line_start = data.rfind('\n') + 1;
      if ((line_start > 0 || Previous() == '\n') && SkipBlanks(data.substr(line_start)).empty()) {
        data = data.substr(0, line_start);
      }
    }
    if (!data.empty()) Add(Token::kData, data);
    Advance(open + (sign == "-" || sign == "+" ? 3 : 2));
  }

  // If `text` starts with `closing`, which may have a sign, what follows it and what it strips.
  static std::optional<std::string_view> AfterClosing(std::string_view text,
                                                      std::string_view closing) {
    const bool trims = closing != "}}";
    if (text.starts_with(closing)) {
      return text.substr(trims && text.substr(2).starts_with('\n') ? 3 : 2);
    }
    if (text.empty() || !text.substr(1).starts_with(closing)) return std::nullopt;
    if (text[0] == '-') return SkipBlanks(text.substr(3));
    return text[0] == '+' && trims ? std::optional(text.substr(3)) : std::nullopt;
  }

  // If `text` is the inside of a tag that holds only `word`, what follows the tag.
  static std::optional<std::string_view> AfterBareTag(std::string_view text,
                                                      std::string_view word) {
    text = SkipBlanks(text);
    if (!text.starts_with(word)) return std::nullopt;
    return AfterClosing(SkipBlanks(text.substr(word.size())), "%}");
  }

  void Comment() {
    for (std::string_view text = rest_; !text.empty(); text.remove_prefix(1)) {
      if (const auto after = AfterClosing(text, "#}")) return AdvanceTo(*after);
    }
    Fail("a comment is not closed");
  }

  bool Raw() {
    const std::optional<std::string_view> inside = AfterBareTag(rest_, "raw");
    if (!inside) return false;
    // This tag alone keeps the newline after it.
    const size_t close = rest_.find("%}");
    AdvanceTo(rest_[close - 1] == '-' ? *inside : rest_.substr(close + 2));
    for (size_t open = rest_.find("{%"); open != kNotFound; open = rest_.find("{%", open + 1)) {
      std::string_view tag = rest_.substr(open + 2);
      if (tag.starts_with('-') || tag.starts_with('+')) tag.remove_prefix(1);
      if (const auto after = AfterBareTag(tag, "endraw")) {
        DataAndOpening(open);
        AdvanceTo(*after);
        return true;
      }
    }
    Fail("a raw block is not closed");
  }

  void Tag(Token::Type begin, Token::Type end, std::string_view closing) {
    Add(begin, "");
    const int first_line = line_;
    int brackets = 0;  // Within these, }} is not the end.
    for (AdvanceTo(SkipBlanks(rest_)); !rest_.empty(); AdvanceTo(SkipBlanks(rest_))) {
      if (const auto after = brackets == 0 ? AfterClosing(rest_, closing) : std::nullopt) {
        Add(end, closing);
        return AdvanceTo(*after);
      }
      if (absl::ascii_isdigit(rest_[0])) {
        Number();
      } else if (rest_[0] == '_' || IsLetter(FirstChar(rest_))) {
        Name();
      } else if (rest_[0] == '"' || rest_[0] == '\'') {
        String();
      } else {
        Symbol(brackets);
      }
    }
    line_ = first_line;
    Fail("a tag is not closed with ", closing);
  }

  void Name() {
    size_t end = 0;
    for (size_t at = 0; at < rest_.size(); end = at) {
      const char32_t c = NextChar(rest_, at);
      if (c != '_' && !IsLetter(c) && !IsDigit(c)) break;
    }
    Add(Token::kName, rest_.substr(0, end));
    Advance(end);
  }

  void Number() {
    const auto has = [&](size_t at, std::string_view any) {
      return at < rest_.size() && any.find(rest_[at]) != kNotFound;
    };
    const bool prefixed = rest_[0] == '0' && has(1, "xXoObB");
    const size_t integer_end = DigitsEnd(rest_, prefixed ? 2 : 0, prefixed);
    size_t end = integer_end;
    if (!prefixed && Previous() != '.') {  // As in `pair.0.1`.
      if (has(end, ".") && DigitsEnd(rest_, end + 1) > end + 1) end = DigitsEnd(rest_, end + 1);
      const size_t exponent = end + (has(end + 1, "+-") ? 2 : 1);
      if (has(end, "eE") && DigitsEnd(rest_, exponent) > exponent) end = DigitsEnd(rest_, exponent);
    }
    Add(end > integer_end ? Token::kFloat : Token::kInteger, rest_.substr(0, end));
    std::erase(tokens_.back().text, '_');
    Advance(end);
  }

  void String() {
    std::string value;
    std::string_view text = rest_.substr(1);
    while (!text.empty() && text[0] != rest_[0]) {
      const char c = text[0];
      text.remove_prefix(1);
      if (c == '\\' && !text.empty()) {
        Unescape(text, value);
      } else {
        value += c;
      }
    }
    if (text.empty()) Fail("a string is not closed");
    Add(Token::kString, value);
    AdvanceTo(text.substr(1));
  }

  void Symbol(int& brackets) {
    constexpr std::string_view kPairs[] = {"//", "**", "==", "!=", "<=", ">="};
    const bool pair = std::ranges::find(kPairs, rest_.substr(0, 2)) != std::end(kPairs);
    const std::string_view symbol = rest_.substr(0, pair ? 2 : CharSize(FirstChar(rest_)));
    if (symbol.find_first_of("([{") == 0) ++brackets;
    if (symbol.find_first_of(")]}") == 0) --brackets;
    if (brackets < 0 || (!pair && symbol.find_first_of("+-*/%~()[]{}<>=.:|,") != 0)) {
      Fail("unexpected ", Quote(symbol));
    }
    Add(Token::kSymbol, symbol);
    Advance(symbol.size());
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, int& line) {
  const std::string clean = CleanLines(source);
  line = 1;
  return Lexer(clean, line).Run();
}

}  // namespace sardine::jinja
