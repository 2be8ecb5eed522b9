#include "server/tools/literal_reader.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "server/tools/atoms.h"

namespace sardine::tools {
namespace {

constexpr size_t kMaxWordBytes = 256;

size_t UnitSize(std::string_view coded) {
  return coded[0] == kCodeStart ? kCodeBytes : FirstUnit(coded).size;
}

// `text` starts with a backslash, and has what follows.
size_t AppendEscape(const Unread& unread, std::string& json) {
  const std::string_view text = unread.text;
  if (text.size() < 2 && !unread.ended) return 0;
  const char kind = text.size() < 2 ? ' ' : text[1];
  if (kind == '\'' || IsOneOf(kind, "\"\\/bfnrtu")) {
    json += kind == '\'' ? "'" : text.substr(0, 2);
    return 2;
  }
  // Python's other ways to give a code point.
  const bool octal = kind >= '0' && kind <= '7';
  if (octal || kind == 'x' || kind == 'U') {
    const size_t first = octal ? 1 : 2;
    const size_t size = octal ? 3 : kind == 'x' ? 2 : 8;
    const std::string_view digits = text.substr(first, size);
    uint32_t point = 0;
    const size_t read =
        std::from_chars(digits.begin(), digits.end(), point, octal ? 8 : 16).ptr - digits.begin();
    if (read == digits.size() && read < size && !unread.ended) return 0;
    if ((octal || read == size) && point < 0x110000 && (point < 0xD800 || point > 0xDFFF)) {
      std::string character;
      AppendChar(point, character);
      AppendEscaped(character, TokenCodes(), json);
      return first + read;
    }
  }
  json += "\\\\";  // As in Python, it stands for itself.
  return 1;
}

}  // namespace

void AppendEscaped(std::string_view coded, const TokenCodes& codes, std::string& json) {
  const std::string quoted = JsonWriter().String(codes.Spelled(coded, /*all=*/true)).Take();
  json.append(quoted, 1, quoted.size() - 2);
}

Progress LiteralReader::Read(Unread& unread, std::string& json) {
  while (!begun_ || !open_.empty() || !closer_.empty()) {
    if (unread.text.empty()) return Progress::kWaits;
    const size_t taken = closer_.empty() ? Outside(unread, json) : InString(unread, json);
    if (taken == 0) return Progress::kWaits;
    if (taken == kStuck) return Progress::kBroken;
    unread.text.remove_prefix(taken);
  }
  return Progress::kEnded;
}

size_t LiteralReader::InString(const Unread& unread, std::string& json) {
  const std::string_view text = unread.text;
  if (text.starts_with(closer_)) {
    json += '"';
    return std::exchange(closer_, {}).size();
  }
  if (closer_.starts_with(text) && !unread.ended) return 0;
  if (text[0] == '\\' && closer_ != quote_) return AppendEscape(unread, json);
  const std::string_view unit = text.substr(0, UnitSize(text));
  if (static_cast<unsigned char>(unit[0]) < ' ' || IsOneOf(unit[0], "\"\\\xFF")) {
    AppendEscaped(unit, *codes_, json);
  } else {
    json += unit;
  }
  return unit.size();
}

size_t LiteralReader::Outside(const Unread& unread, std::string& json) {
  const std::string_view text = unread.text;
  const char c = text[0];
  if (absl::ascii_isspace(c)) {
    if (begun_) json += c;
    return 1;
  }
  for (const std::string_view quote :
       std::array<std::string_view, 5>{quote_, R"(""")", "'''", "\"", "'"}) {
    if (quote.empty()) continue;
    if (text.starts_with(quote)) {
      json += '"';
      begun_ = true;
      closer_ = quote;
      return quote.size();
    }
    if (quote.starts_with(text) && !unread.ended) return 0;
  }
  if (IsOneOf(c, "{[(")) {
    open_ += c;
    begun_ = true;
  } else if (!IsOneOf(c, "}]),:")) {
    return Word(unread, json);
  } else if (open_.empty()) {
    return kStuck;
  } else if (c != ',' && c != ':') {
    open_.pop_back();
  }
  json += c == '(' ? '[' : c == ')' ? ']' : c;
  before_name_ = (c == '{' || c == ',') && open_.back() == '{';
  return 1;
}

size_t LiteralReader::Word(const Unread& unread, std::string& json) {
  const std::string_view text = unread.text;
  const std::string_view ends = before_name_ ? "{}[],:\"<\n\xFF" : "{}[](),:\"'< \t\r\n\xFF";
  size_t size = 0;
  while (size < text.size() && size < kMaxWordBytes && !IsOneOf(text[size], ends)) {
    size += UnitSize(text.substr(size));
  }
  if (size == 0) return kStuck;
  if (size == text.size() && size < kMaxWordBytes && !unread.ended) return 0;
  const std::string_view word = text.substr(0, size);
  if (std::exchange(before_name_, false)) {
    json += JsonWriter().String(Trimmed(word)).Take();
  } else {
    json += word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
  }
  begun_ = true;
  return size;
}

}  // namespace sardine::tools
