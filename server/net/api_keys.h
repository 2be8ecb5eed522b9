#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/key_file.h"

namespace sardine::net {

struct ApiKeyOptions {
  std::string key;  // Each is empty if it was not given.
  std::string file;
};

// The keys that the options name, the single one first. No error shows a key.
absl::StatusOr<std::vector<ApiKey>> ReadApiKeys(const ApiKeyOptions& options);

// 32 bytes.
std::string Sha256(std::string_view bytes);

// The keys that are let in. Until there are any, everyone is. Thread-safe.
class ApiKeys {
 public:
  // Replaces the keys, or fails and keeps them.
  absl::Status Load(const ApiKeyOptions& options);

  size_t size() const;

  // `authorization` is the header's value. Gives its key, with a hash in place of the secret. A
  // server with no keys gives the hash of whatever was sent, which a gateway may have checked. The
  // time that it takes says nothing about the other keys.
  absl::StatusOr<ApiKey> Check(std::string_view authorization) const;

 private:
  mutable std::mutex mutex_;
  std::vector<ApiKey> hashed_;
};

}  // namespace sardine::net
