#include "base/utf8.h"

#include <utf8proc.h>

#include <array>

namespace sardine {

char32_t FirstChar(std::string_view text) {
  size_t pos = 0;
  return NextChar(text, pos);
}

char32_t LastChar(std::string_view text) {
  size_t pos = text.size() - 1;
  while (!StartsChar(text[pos])) --pos;
  return NextChar(text, pos);
}

void AppendChar(char32_t c, std::string& out) {
  if (c < 0x80) return out.push_back(static_cast<char>(c));
  std::array<utf8proc_uint8_t, 4> bytes;
  const size_t size = utf8proc_encode_char(static_cast<int32_t>(c), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

Utf8Unit FirstUnit(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Utf8Unit::kChar, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Unit::kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Utf8Unit::kIncomplete, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Unit::kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Unit::kChar, size};
}

size_t ValidUtf8Prefix(std::string_view bytes) {
  size_t pos = 0;
  while (pos < bytes.size()) {
    if (static_cast<unsigned char>(bytes[pos]) < 0x80) {
      ++pos;
      continue;
    }
    const Utf8Unit unit = FirstUnit(bytes.substr(pos));
    if (unit.kind != Utf8Unit::kChar) break;
    pos += unit.size;
  }
  return pos;
}

}  // namespace sardine
