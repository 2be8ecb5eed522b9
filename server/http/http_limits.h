#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace sardine::http {

struct HttpLimits {
  // Of the request line and the fields together.
  int64_t header_bytes = 32 << 10;
  int64_t body_bytes = int64_t{16} << 20;
  // Of a stream, which the client has not read.
  int64_t unsent_bytes = int64_t{16} << 20;
  // Of the bodies of all requests in hand, and again of all replies that have not been read.
  // Tenants share each as SharedLimit says.
  int64_t bytes_in_flight = int64_t{256} << 20;
  // A body or a reply of this size is exempt from that, so that large ones cannot keep it out.
  int64_t free_bytes = 32 << 10;
  int64_t connections = 10'000;
  // So many more get one brief request each, to be told of that limit or to ask for health.
  int64_t surplus_connections = 256;
  std::chrono::milliseconds surplus_timeout = std::chrono::seconds(2);
  // A client gets this long to send its request, and may take nothing of a reply for as long.
  std::chrono::milliseconds client_timeout = std::chrono::seconds(60);
  // Between requests. It is longer than load balancers' usual 60 s, so that they close first.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  // Of a reply, after which its dialect may send something to show that it is still coming.
  std::chrono::milliseconds silence = std::chrono::seconds(10);

  // What a body or a reply counts for among the bytes in flight. It is never more than an idle
  // server has room for, so that a client that is told to try again can succeed.
  int64_t ChargeFor(int64_t bytes) const {
    return std::clamp<int64_t>(bytes - free_bytes, 0, bytes_in_flight);
  }
};

}  // namespace sardine::http
