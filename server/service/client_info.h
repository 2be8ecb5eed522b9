#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::service {

// Who sent a request. None of it changes an answer.
struct ClientInfo {
  using Clock = std::chrono::steady_clock;

  std::string request_id;
  std::string tenant;    // As Authenticator gives it, as is the next.
  std::string key_name;  // What metrics call it.
  bool admin = false;    // Whether its key may change the server.
  std::string cache_salt;
  Clock::time_point arrived = Clock::now();
  Clock::time_point deadline = Clock::time_point::max();
  bool streams = false;  // Whether it gets each token as it comes.

  // For a client that has left: whether its deadline was the reason. Its own timer runs out a
  // little before ours.
  bool HasExpired() const { return Clock::now() >= deadline - (deadline - arrived) / 20; }
};

// The client's part of the prefix cache. A hit shows in timings and in usage, so whoever shares a
// part can test guesses at the others' prompts.
absl::StatusOr<uint64_t> CacheScopeOf(const ClientInfo& client);
// The same for all of a tenant's salts.
uint64_t TenantIdOf(const ClientInfo& client);

}  // namespace sardine::service
