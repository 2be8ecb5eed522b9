#include "server/grpc/endpoint.h"

#include <grpc/grpc.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>

#include "server/grpc/call_limits.h"

namespace sardine::rpc {
namespace {

// For the last replies to get out.
constexpr std::chrono::milliseconds kGrace(200);

void LimitBytes(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxAttentionRequestBytes);
  // gRPC holds a message whole before it looks at the size, be it a health call's, with no key.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxArrivingBytes));
  // It would also inflate one whole, and outside that quota.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Start(
    Serve serve, std::shared_ptr<grpc::ServerCredentials> credentials,
    std::chrono::milliseconds idle_timeout) {
  std::unique_ptr<Endpoint> endpoint(new Endpoint(std::move(serve)));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  LimitBytes(builder);
  // By default gRPC hangs up on a client that pings during a long, silent call.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  if (const auto idle = static_cast<int>(idle_timeout.count()); idle > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idle);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, idle);
  }
  builder.RegisterCallbackGenericService(endpoint.get());
  endpoint->acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      std::move(credentials));
  endpoint->server_ = builder.BuildAndStart();
  if (endpoint->server_ == nullptr) return absl::InternalError("gRPC could not start");
  return endpoint;
}

Endpoint::~Endpoint() {
  if (server_ == nullptr) return;
  Retire();
  // A call may slip in behind the cancellation, while the shutdown has yet to begin.
  while (shutdown_.wait_for(kGrace) != std::future_status::ready) {
    grpc_server_cancel_all_calls(server_->c_server());
  }
}

void Endpoint::Adopt(int fd) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.fd = fd;
  acceptor_->HandleNewConnection(&connection);
}

void Endpoint::Retire() {
  if (shutdown_.valid()) return;
  shutdown_ = std::async(std::launch::async, [this] { server_->Shutdown(); });
}

}  // namespace sardine::rpc
