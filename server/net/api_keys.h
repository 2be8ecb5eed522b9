#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine::net {

struct ApiKeyOptions {
  std::string key;   // Each is empty if it was not given.
  std::string file;  // A key on each line, but for blank ones and those that start with #.
};

// The keys that the options name. A file with none is an error, so that a fault cannot open the
// server to all. No error shows a key.
absl::StatusOr<std::vector<std::string>> ReadApiKeys(const ApiKeyOptions& options);

// Whether it can be a bearer token: ASCII, with no space or control character.
bool IsFitForApiKey(std::string_view text);

// 32 bytes.
std::string Sha256(std::string_view bytes);

// The keys that are let in. Until there are any, everyone is. Thread-safe.
class ApiKeys {
 public:
  // Replaces the keys, or fails and keeps them.
  absl::Status Load(const ApiKeyOptions& options);

  size_t size() const;

  // `authorization` is the header's value. Gives the key's hash. A server with no keys gives that
  // of whatever was sent, which a gateway may have checked. The time that it takes says nothing
  // about the keys.
  absl::StatusOr<std::string> Check(std::string_view authorization) const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> hashes_;
};

}  // namespace sardine::net
