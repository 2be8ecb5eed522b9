#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/grpc/call_limits.h"
#include "server/net/listener.h"
#include "server/net/tls.h"
#include "server/service/server_state.h"

namespace grpc {
class Channel;
}

namespace sardine::rpc {

// The Inference, Attention and Admin services, health and reflection, over gRPC's callback API.
class GrpcServer {
 public:
  // With no listener, only InProcessChannel reaches it. `state` must outlive it, and so must
  // `tls`, which is null for none.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const service::ServerState& state,
                                                           std::unique_ptr<net::Listener> listener,
                                                           const CallLimits& limits = {},
                                                           const net::Tls* tls = nullptr);

  // Cancels the calls that are left.
  ~GrpcServer();

  std::shared_ptr<grpc::Channel> InProcessChannel();

  // Publishes the server's health now, and not within a moment.
  void ReportHealth();

  // Tells the open connections to take new calls elsewhere. Call it at most once.
  void BeginDrain();
  // Gives the calls in hand until `timeout` to be answered, and then stops.
  void Drain(std::chrono::steady_clock::duration timeout);

 private:
  class Impl;

  explicit GrpcServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace sardine::rpc
