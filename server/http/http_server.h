#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/http/exchange.h"
#include "server/http/http_limits.h"
#include "server/net/listener.h"
#include "server/net/tls.h"

namespace sardine::http {

// HTTP/1.1 and 1.0. One thread moves the bytes of all connections, and does nothing else.
class HttpServer {
 public:
  // `handler` must outlive it, and so must `tls`, which is null for plain HTTP.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HttpHandler& handler,
                                                           std::unique_ptr<net::Listener> listener,
                                                           const HttpLimits& limits = {},
                                                           const net::Tls* tls = nullptr);

  // Closes every connection, and so abandons the requests that are left.
  ~HttpServer();

  // Closes the idle connections, and from now on each other one after its reply. New ones are still
  // accepted, so that their clients can be told why they are refused.
  void BeginDrain();
  // Gives the requests in hand until `timeout` to be answered, and fails the rest. Says whether
  // there were none.
  bool Drain(std::chrono::steady_clock::duration timeout);

 private:
  class Impl;

  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace sardine::http
