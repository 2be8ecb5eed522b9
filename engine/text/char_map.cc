#include "engine/text/char_map.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/unicode.h"

namespace sardine::text {
namespace {

// A unit with this bit holds a value in the rest. Any other is a node.
constexpr uint32_t kIsValue = uint32_t{1} << 31;

uint32_t Label(uint32_t unit) { return unit & (kIsValue | 0xFF); }
bool EndsKey(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t Offset(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

uint32_t LittleEndian(std::string_view bytes) {
  uint32_t value = 0;
  for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

}  // namespace

absl::StatusOr<CharMap> CharMap::FromJson(const Json& json) {
  ASSIGN_OR_RETURN(const std::string base64, json.String());
  std::string blob;
  if (!absl::Base64Unescape(base64, &blob)) return Invalid(json.Where(), " is not base64");
  const size_t count = blob.size() < 4 ? 0 : LittleEndian(blob) / 4;
  if (count == 0 || 4 * (count + 1) > blob.size()) return Invalid(json.Where(), " is cut short");
  CharMap map;
  map.units_.reserve(count);
  for (size_t i = 1; i <= count; ++i) map.units_.push_back(LittleEndian({&blob[4 * i], 4}));
  map.replacements_ = blob.substr(4 * (count + 1));
  if (!IsValidUtf8(map.replacements_)) {
    return Invalid(json.Where(), " has replacements that are not valid UTF-8");
  }
  return map;
}

std::optional<std::string_view> CharMap::Find(std::string_view text) const {
  size_t at = Offset(units_[0]);
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    at ^= byte;
    if (byte == 0 || at >= units_.size() || Label(units_[at]) != byte) break;
    const uint32_t node = units_[at];
    at ^= Offset(node);
    if (!EndsKey(node)) continue;
    if (at >= units_.size()) break;
    const size_t begin = units_[at] & ~kIsValue;
    if (begin >= replacements_.size() || !StartsChar(replacements_[begin])) break;
    return replacements_.c_str() + begin;
  }
  return std::nullopt;
}

// SentencePiece itself takes the longest key at each place. The reference instead gives a short
// grapheme the replacement of its shortest key, and drops the rest of it.
void CharMap::Apply(std::string_view text, size_t max_bytes, std::string& out) const {
  constexpr size_t kLongGrapheme = 6;
  while (!text.empty()) {
    std::string_view grapheme = text.substr(0, GraphemeSize(text));
    text.remove_prefix(grapheme.size());
    const bool whole = grapheme.size() < kLongGrapheme &&
                       CharSize(FirstChar(grapheme)) < grapheme.size() && Find(grapheme);
    while (!grapheme.empty()) {
      const std::string_view part =
          whole ? grapheme : grapheme.substr(0, CharSize(FirstChar(grapheme)));
      out += Find(part).value_or(part);
      if (out.size() > max_bytes) return;
      grapheme.remove_prefix(part.size());
    }
  }
}

}  // namespace sardine::text
