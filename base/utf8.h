// UTF-8 as bytes: reading, writing, checking and repairing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace sardine {

inline constexpr std::string_view kReplacementChar = "\xEF\xBF\xBD";  // U+FFFD

// Reads the character at `pos` of valid UTF-8, and moves `pos` past it.
inline char32_t NextChar(std::string_view text, size_t& pos) {
  const auto lead = static_cast<unsigned char>(text[pos++]);
  if (lead < 0x80) return lead;
  const int trailing = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t c = lead & (0x3F >> trailing);
  for (int i = 0; i < trailing; ++i) c = c << 6 | (text[pos++] & 0x3F);
  return c;
}

// The first and the last character of valid UTF-8 that is not empty.
char32_t FirstChar(std::string_view text);
char32_t LastChar(std::string_view text);

// The number of bytes that `c` takes.
inline size_t CharSize(char32_t c) { return c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4; }

// Whether it is the first byte of a character, in valid UTF-8.
inline bool StartsChar(char byte) { return (byte & 0xC0) != 0x80; }

inline int64_t CountChars(std::string_view text) {
  return std::count_if(text.begin(), text.end(), StartsChar);
}

void AppendChar(char32_t c, std::string& out);

// What some bytes start with.
struct Utf8Unit {
  enum Kind {
    kChar,
    kIncomplete,  // The bytes end within what may yet be a character.
    kInvalid,     // A stray byte, or the longest start of a character that then goes wrong.
  };
  Kind kind;
  size_t size;
};

// `bytes` is not empty.
Utf8Unit FirstUnit(std::string_view bytes);

// The length of the longest prefix that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view bytes);

inline bool IsValidUtf8(std::string_view bytes) { return ValidUtf8Prefix(bytes) == bytes.size(); }

}  // namespace sardine
