#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/grpc/call_limits.h"
#include "server/grpc/services.h"
#include "server/net/listener.h"

namespace grpc {
class Channel;
}

namespace sardine {

// The Inference and Attention services, health and reflection, over gRPC's callback API.
class GrpcServer {
 public:
  // With no listener, only InProcessChannel reaches it.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Services services,
                                                           std::unique_ptr<Listener> listener,
                                                           const CallLimits& limits = {});

  // Cancels the calls that are left.
  ~GrpcServer();

  std::shared_ptr<grpc::Channel> InProcessChannel();

  // Fails health and new requests, and gives those in hand until `timeout` to be answered. Says
  // whether they all were.
  bool Drain(Clock::duration timeout);

 private:
  class Impl;

  explicit GrpcServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace sardine
