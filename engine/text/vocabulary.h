// Tokens by id and ids by token.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// Strings numbered from 0, in one block of memory. Views into it survive a move.
class StringTable {
 public:
  void Add(std::string_view text) {
    bytes_.insert(bytes_.end(), text.begin(), text.end());
    offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
  }

  int32_t size() const { return static_cast<int32_t>(offsets_.size()) - 1; }

  // Empty if out of range.
  std::string_view operator[](int32_t index) const {
    if (index < 0 || index >= size()) return {};
    return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

 private:
  std::vector<char> bytes_;
  std::vector<uint32_t> offsets_ = {0};
};

// The model's tokens, as the file spells them. Ids may have gaps. Immutable and thread-safe.
class Vocabulary {
 public:
  // From an object of tokens and their ids.
  static absl::StatusOr<Vocabulary> FromJson(const Json& json);

  // `count` of the entries are tokens. Of two that are alike, the later is found.
  Vocabulary(StringTable tokens, int32_t count);

  Vocabulary(Vocabulary&&) = default;  // A copy's index would point into the original.

  // The highest id plus one.
  int32_t size() const { return tokens_.size(); }
  // The number of tokens.
  int32_t count() const { return count_; }
  // The length in bytes of the longest token.
  size_t longest() const { return longest_; }

  // Empty if there is none.
  std::string_view Token(int32_t id) const { return tokens_[id]; }

  std::optional<int32_t> Find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // The id of the token like <0x0A> for each byte, or -1.
  std::array<int32_t, 256> FallbackBytes() const;

 private:
  StringTable tokens_;
  int32_t count_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;
  size_t longest_ = 0;
};

}  // namespace sardine::text
