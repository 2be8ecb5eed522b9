#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::service {

// Who sent a request. None of it changes an answer.
struct ClientInfo {
  std::string request_id;
  std::string tenant;  // As Authenticator::TenantOf gives it.
  std::string cache_salt;
};

// The client's part of the prefix cache. A hit shows in timings and in usage, so whoever shares a
// part can test guesses at the others' prompts.
absl::StatusOr<uint64_t> CacheScopeOf(const ClientInfo& client);
// The same for all of a tenant's salts.
uint64_t TenantIdOf(const ClientInfo& client);

}  // namespace sardine::service
