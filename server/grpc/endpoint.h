#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <functional>
#include <future>
#include <memory>

#include "absl/status/statusor.h"

namespace sardine::rpc {

// One of gRPC's own servers, with our limits, for connections that we accept. It serves health
// itself, and leaves every other method to `serve`.
class Endpoint : private grpc::CallbackGenericService {
 public:
  using Serve = std::function<grpc::ServerGenericBidiReactor*(grpc::GenericCallbackServerContext*)>;

  // With an `idle_timeout` of zero, connections are never closed for it.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Start(
      Serve serve, std::shared_ptr<grpc::ServerCredentials> credentials,
      std::chrono::milliseconds idle_timeout);

  // Cancels the calls that do not end within a moment.
  ~Endpoint() override;

  // Not once it has retired.
  void Adopt(int fd);
  // Sends GOAWAY on each connection. The calls in hand go on.
  void Retire();

  grpc::Server& server() { return *server_; }

 private:
  explicit Endpoint(Serve serve) : serve_(std::move(serve)) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return serve_(context);
  }

  const Serve serve_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::future<void> shutdown_;
};

}  // namespace sardine::rpc
