#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine::service {

// Who sent a request. None of it changes an answer.
struct Caller {
  std::string request_id;
  std::string tenant;  // As Gate::TenantOf gives it.
  std::string cache_salt;
};

// The id that a client gave, if it is fit for a header and a log line, and otherwise a new one.
std::string RequestIdFrom(std::string_view given);

// The caller's part of the prefix cache. A hit shows in timings and in usage, so whoever shares a
// part can test guesses at the others' prompts.
absl::StatusOr<uint64_t> CacheScopeOf(const Caller& caller);
// The same for all of a tenant's salts.
uint64_t TenantIdOf(const Caller& caller);

}  // namespace sardine::service
