#include "engine/text/vocabulary.h"

#include <algorithm>

#include "kernels/base/status.h"

namespace sardine {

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

  Vocabulary vocabulary;
  for (const std::string* token : by_id) {
    vocabulary.tokens_.Add(token == nullptr ? std::string_view() : *token);
  }
  vocabulary.ids_.reserve(json.size());
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    const std::string_view token = vocabulary.Token(id);
    if (!token.empty()) vocabulary.ids_.emplace(token, id);
    vocabulary.longest_ = std::max(vocabulary.longest_, token.size());
  }
  return vocabulary;
}

}  // namespace sardine
