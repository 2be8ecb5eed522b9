#include "engine/text/byte_level.h"

#include <array>
#include <cstdint>

#include "base/utf8.h"

namespace sardine::text {
namespace {

// A byte that is visible in Latin-1 keeps its code. The other 68 are numbered from U+0100.
constexpr auto kCharOfByte = [] {
  std::array<char32_t, 256> chars{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < chars.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    chars[byte] = visible ? byte : next++;
  }
  return chars;
}();

constexpr auto kByteOfChar = [] {
  std::array<int16_t, 0x100 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharOfByte[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

}  // namespace

void AppendByteLevel(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) AppendChar(kCharOfByte[static_cast<uint8_t>(byte)], out);
}

std::string FromByteLevel(std::string_view token) {
  std::string bytes;
  for (size_t pos = 0; pos < token.size();) {
    const char32_t c = NextChar(token, pos);
    if (c >= kByteOfChar.size() || kByteOfChar[c] < 0) return std::string(token);
    bytes += static_cast<char>(kByteOfChar[c]);
  }
  return bytes;
}

}  // namespace sardine::text
