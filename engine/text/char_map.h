// SentencePiece's precompiled character map, which the Precompiled normalizer applies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// Immutable and thread-safe.
class CharMap {
 public:
  // From base64 of the trie's size in bytes, the trie, and replacements that each end in a NUL.
  static absl::StatusOr<CharMap> FromJson(const Json& json);

  // Appends what valid UTF-8 becomes, and stops once `out` is longer than `max_bytes`.
  void Apply(std::string_view text, size_t max_bytes, std::string& out) const;

 private:
  // The replacement for the shortest key that `text` starts with. A link that leads outside the map
  // counts as no key.
  std::optional<std::string_view> Find(std::string_view text) const;

  std::vector<uint32_t> units_;  // A double array, as darts-clone lays it out.
  std::string replacements_;
};

}  // namespace sardine::text
