#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <unistd.h>

#include <condition_variable>

#include "kernels/base/status.h"
#include "server/grpc/call.h"
#include "server/grpc/connection_count.h"
#include "server/grpc/credentials.h"
#include "server/grpc/reflection.h"

namespace sardine {
namespace {

constexpr std::chrono::milliseconds kTick(200);

}  // namespace

// gRPC serves health itself, and leaves every other method to CreateReactor.
class GrpcServer::Impl : public grpc::CallbackGenericService {
 public:
  Impl(const Gate& gate, std::unique_ptr<Listener> listener, const CallLimits& limits,
       const Tls* tls)
      : gate_(gate),
        limits_(limits),
        listener_(std::move(listener)),
        connections_(limits.connections),
        credentials_(CredentialsOf(tls)) {}

  ~Impl() override { Stop(Clock::duration::zero()); }

  absl::Status Start() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxAttentionRequestBytes);
    // By default gRPC hangs up on a client that pings during a long, silent call.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    if (listener_ != nullptr) {
      const auto idle = static_cast<int>(limits_.idle_timeout.count());
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idle);
      builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, idle);
    }
    builder.RegisterCallbackGenericService(this);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC could not start");
    ReportHealth();
    watchdog_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
    if (listener_ == nullptr) return absl::OkStatus();
    return listener_->Start([this](int fd) { Adopt(fd); });
  }

  void ReportHealth() {
    const std::scoped_lock lock(mutex_);
    const bool ready = gate_.Readiness().ok();
    const std::map<std::string, bool> health = {
        {"", ready},
        {"liveness", gate_.Liveness().ok()},
        {"sardine.v1.Attention", gate_.AttentionReadiness().ok()},
        {"sardine.v1.Inference", ready && !gate_.services().value()->models.empty()}};
    if (std::exchange(health_, health) == health) return;
    for (const auto& [name, serving] : health) {
      server_->GetHealthCheckService()->SetServingStatus(name, serving);
    }
  }

  void Drain(Clock::duration timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    while (HasCalls() && Clock::now() < deadline) std::this_thread::sleep_for(kTick / 20);
    Stop(kTick);
  }

  std::shared_ptr<grpc::Channel> InProcessChannel() { return server_->InProcessChannel({}); }

 private:
  void Adopt(int fd) {
    if (!connections_.Add(fd)) {
      close(fd);
      return;
    }
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = fd;
    acceptor_->HandleNewConnection(&connection);
  }

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    if (IsReflection(context->method()) && CheckKey(*context, gate_).ok()) return ServeReflection();
    const auto call = std::make_shared<GrpcCall>(*context, gate_, limits_);
    call->Start();
    const std::scoped_lock lock(mutex_);
    calls_.push_back(call);
    return call.get();
  }

  std::vector<std::shared_ptr<GrpcCall>> OpenCalls() {
    std::vector<std::shared_ptr<GrpcCall>> open;
    const std::scoped_lock lock(mutex_);
    std::erase_if(calls_, [](const auto& call) { return call.expired(); });
    for (const auto& weak : calls_) {
      if (auto call = weak.lock()) open.push_back(std::move(call));
    }
    return open;
  }

  bool HasCalls() { return !OpenCalls().empty(); }

  void Watch(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    while (!timer.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
      ReportHealth();
      for (const auto& call : OpenCalls()) call->CheckTimeout();
    }
  }

  void Stop(Clock::duration grace) {
    listener_.reset();
    watchdog_ = {};
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + grace);
  }

  const Gate& gate_;
  const CallLimits limits_;
  std::unique_ptr<Listener> listener_;
  ConnectionCount connections_;  // The listener's thread's.
  const std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;  // Guards the next two.
  std::vector<std::weak_ptr<GrpcCall>> calls_;
  std::map<std::string, bool> health_;
  std::jthread watchdog_;
};

GrpcServer::GrpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

GrpcServer::~GrpcServer() = default;

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Gate& gate,
                                                              std::unique_ptr<Listener> listener,
                                                              const CallLimits& limits,
                                                              const Tls* tls) {
  auto impl = std::make_unique<Impl>(gate, std::move(listener), limits, tls);
  RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(impl)));
}

std::shared_ptr<grpc::Channel> GrpcServer::InProcessChannel() { return impl_->InProcessChannel(); }

void GrpcServer::ReportHealth() { impl_->ReportHealth(); }

void GrpcServer::Drain(Clock::duration timeout) { impl_->Drain(timeout); }

}  // namespace sardine
