// The text of a key file. Each line is blank, a comment that starts with #, `KEY`, or
// `KEY name=NAME`. The name is marked so that a line of two words, in whichever order, can never
// make a key of a name or publish a key as one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine::net {

struct ApiKey {
  std::string secret;
  std::string name;  // Empty if it has none. Several keys may have the same.
  int64_t line = 0;  // From 1, or 0 if it is not from a file.
};

// A file with no key is an error, so that a fault cannot open the server to all. No error shows
// any of the text.
absl::StatusOr<std::vector<ApiKey>> ParseKeyFile(std::string_view text);

// Fails if a name is one of the keys, or if a key has two names.
absl::Status CheckKeyNames(const std::vector<ApiKey>& keys);

// Whether it can be a bearer token: ASCII, with no space or control character.
bool IsFitForApiKey(std::string_view text);

}  // namespace sardine::net
