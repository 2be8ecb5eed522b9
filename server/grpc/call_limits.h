#pragma once

#include <chrono>
#include <cstdint>

namespace sardine::rpc {

inline constexpr int kMaxRequestBytes = 16 << 20;
inline constexpr int kMaxAttentionRequestBytes = 64 << 20;
// All that gRPC has read and we have not yet parsed. Past it, gRPC resets calls until there is
// room.
inline constexpr int kMaxArrivingBytes = 512 << 20;

struct CallLimits {
  // A client gets this long to send its request, and as long to take each message of a stream.
  std::chrono::milliseconds client_timeout = std::chrono::seconds(60);
  // Of a reply that is being gathered, or that the client has not read.
  int64_t max_unsent_bytes = int64_t{16} << 20;
  int64_t connections = 10'000;
  // A connection with no call is closed after this long. Clients connect again unasked.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
};

}  // namespace sardine::rpc
