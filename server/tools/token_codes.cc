#include "server/tools/token_codes.h"

#include <utility>
#include <vector>

#include "server/tools/atoms.h"

namespace sardine::tools {

std::string CodeOf(int32_t token) {
  std::string code(1, kCodeStart);
  for (int shift = 18; shift >= 0; shift -= 6)
    code += static_cast<char>(0x80 | (token >> shift & 63));
  return code;
}

void TokenCodes::AddFrom(std::string_view text, const text::Tokenizer& tokenizer, bool tags) {
  const auto ids = tokenizer.Encode(text, {.add_special_tokens = false});
  for (const int32_t id : ids.value_or(std::vector<int32_t>())) {
    const std::string_view spelling = tokenizer.TokenBytes(id);
    const bool special = tokenizer.IsSpecial(id);
    if ((special || (tags && IsTag(spelling))) && !IsBlank(spelling) && Shows(text, spelling)) {
      entries_.insert({id, {std::string(spelling), special}});
    }
  }
}

void TokenCodes::Show(absl::FunctionRef<bool(std::string_view)> test) {
  for (auto& [id, entry] : entries_) entry.hidden = entry.hidden && !test(entry.text);
}

std::string TokenCodes::Coded(std::string_view text) const {
  Replacements codes;
  codes.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) codes.emplace_back(entry.text, CodeOf(id));
  return Replaced(text, codes);
}

std::string TokenCodes::Spelled(std::string_view coded, bool all) const {
  std::string text;
  for (size_t at = 0; (at = coded.find(kCodeStart)) != std::string_view::npos;) {
    text += coded.substr(0, at);
    int32_t id = 0;
    for (const char byte : coded.substr(at + 1, kCodeBytes - 1)) id = id << 6 | (byte & 63);
    const Entry& entry = entries_.at(id);
    if (all || !entry.hidden) text += entry.text;
    coded.remove_prefix(at + kCodeBytes);
  }
  return text += coded;
}

}  // namespace sardine::tools
