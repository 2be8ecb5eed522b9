#include "engine/text/vocabulary.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::text {

absl::StatusOr<Vocabulary> Vocabulary::FromJson(const Json& json) {
  // Tables are indexed by id, so one wild id must not size them.
  constexpr int64_t kMaxUnusedIds = 65536;
  if (json.size() == 0) return Invalid(json.Where(), " has no tokens");
  const int64_t max_id = static_cast<int64_t>(json.size()) + kMaxUnusedIds;

  std::vector<const std::string*> by_id;  // The keys belong to the document.
  RETURN_IF_ERROR(json.ForEachMember([&](const std::string& token, const Json& value) {
    ASSIGN_OR_RETURN(const int64_t id, value.Int(0, max_id));
    if (token.empty()) return Invalid(json.Where(), " has an empty token");
    if (id >= by_id.size()) by_id.resize(id + 1);
    if (by_id[id] != nullptr) return Invalid(json.Where(), " has two tokens with id ", id);
    by_id[id] = &token;
    return absl::OkStatus();
  }));

  StringTable tokens;
  for (const std::string* token : by_id) tokens.Add(token == nullptr ? std::string_view() : *token);
  return Vocabulary(std::move(tokens), static_cast<int32_t>(json.size()));
}

Vocabulary::Vocabulary(StringTable tokens, int32_t count)
    : tokens_(std::move(tokens)), count_(count) {
  ids_.reserve(count);
  for (int32_t id = 0; id < size(); ++id) {
    const std::string_view token = Token(id);
    if (!token.empty()) ids_[token] = id;
    longest_ = std::max(longest_, token.size());
  }
}

std::array<int32_t, 256> Vocabulary::FallbackBytes() const {
  std::array<int32_t, 256> ids;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string hex = absl::AsciiStrToUpper(Cat(absl::Hex(byte, absl::kZeroPad2)));
    ids[byte] = Find(Cat("<0x", hex, ">")).value_or(-1);
  }
  return ids;
}

}  // namespace sardine::text
