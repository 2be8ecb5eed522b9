// The "decoder" of tokenizer.json, in a form that can run a token at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace sardine::text {

// The steps must come in the order of these members: those that rewrite each token, then one that
// turns tokens into bytes, then a strip at the start of the joined text.
struct DecoderRules {
  struct Replacement {
    std::string from;
    std::string to;
    std::string to_in_first;  // What `to` is in the first token of a text.
  };

  static absl::StatusOr<DecoderRules> FromJson(const Json& json);

  // The bytes of a token, as the first of a text or as a later one.
  std::string Bytes(std::string_view token, bool first) const;
  // Whether the token is one like <0x0A>, and stands for that byte.
  bool IsFallbackByte(std::string_view token) const;

  bool space_between = false;  // With no decoder at all, or WordPiece's, spaces part the tokens,
  std::optional<std::string> continuation;  // but not before one that starts with this.
  std::vector<Replacement> replacements;
  bool byte_level = false;
  bool byte_fallback = false;
  std::string strip;        // A character to take off the start of the text,
  int64_t strip_count = 0;  // up to this many times.
};

}  // namespace sardine::text
