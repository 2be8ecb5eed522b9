#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <unistd.h>

#include <condition_variable>

#include "base/status.h"
#include "server/grpc/call.h"
#include "server/grpc/connection_count.h"
#include "server/grpc/credentials.h"
#include "server/grpc/endpoint.h"
#include "server/grpc/reflection.h"

namespace sardine::rpc {
namespace {

constexpr std::chrono::milliseconds kTick(200);

}  // namespace

class GrpcServer::Impl {
 public:
  Impl(const service::ServerState& state, std::unique_ptr<net::Listener> listener,
       const CallLimits& limits, const net::Tls* tls)
      : state_(state),
        limits_(limits),
        listener_(std::move(listener)),
        connections_(limits.connections),
        credentials_(CredentialsOf(tls)) {}

  ~Impl() { Stop(); }

  absl::Status Start() {
    ASSIGN_OR_RETURN(endpoint_, NewEndpoint());
    ReportHealth();
    watchdog_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
    if (listener_ == nullptr) return absl::OkStatus();
    return listener_->Start([this](int fd) { Adopt(fd); });
  }

  void ReportHealth() {
    const std::scoped_lock lock(mutex_);
    const bool ready = state_.health.Readiness().ok();
    const std::map<std::string, bool> health = {
        {"", ready},
        {"liveness", state_.health.Liveness().ok()},
        {"sardine.v1.Attention", state_.health.AttentionReadiness().ok()},
        {"sardine.v1.Inference", ready && !state_.models.all().empty()}};
    if (std::exchange(health_, health) != health) PublishHealthLocked(*endpoint_);
  }

  // gRPC sends GOAWAY only as it shuts down. So a second endpoint takes the connections that come
  // later, for liveness to hold and for calls to be told why they are refused.
  void BeginDrain() {
    absl::StatusOr<std::unique_ptr<Endpoint>> next = NewEndpoint();
    if (!next.ok()) return;
    const std::scoped_lock lock(adopting_, mutex_);
    PublishHealthLocked(**next);
    retired_ = std::exchange(endpoint_, *std::move(next));
    retired_->Retire();
  }

  void Drain(engine::Clock::duration timeout) {
    const engine::Clock::time_point deadline = engine::Clock::now() + timeout;
    while (HasCalls() && engine::Clock::now() < deadline) std::this_thread::sleep_for(kTick / 20);
    Stop();
  }

  std::shared_ptr<grpc::Channel> InProcessChannel() {
    return endpoint_->server().InProcessChannel({});
  }

 private:
  absl::StatusOr<std::unique_ptr<Endpoint>> NewEndpoint() {
    const auto idle = listener_ != nullptr ? limits_.idle_timeout : std::chrono::milliseconds(0);
    return Endpoint::Start(std::bind_front(&Impl::Serve, this), credentials_, idle);
  }

  void PublishHealthLocked(Endpoint& endpoint) {
    for (const auto& [name, serving] : health_) {
      endpoint.server().GetHealthCheckService()->SetServingStatus(name, serving);
    }
  }

  void Adopt(int fd) {
    if (!connections_.Add(fd)) {
      close(fd);
      return;
    }
    const std::scoped_lock lock(adopting_);
    endpoint_->Adopt(fd);
  }

  grpc::ServerGenericBidiReactor* Serve(grpc::GenericCallbackServerContext* context) {
    if (IsReflection(context->method()) && CheckKey(*context, state_).ok()) {
      return ServeReflection(/*admin=*/state_.admin != nullptr);
    }
    const auto call = std::make_shared<GrpcCall>(*context, state_, limits_);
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

  void Stop() {
    listener_.reset();
    watchdog_ = {};
    endpoint_.reset();
    retired_.reset();
  }

  const service::ServerState& state_;
  const CallLimits limits_;
  std::unique_ptr<net::Listener> listener_;
  ConnectionCount connections_;  // The listener's thread's.
  const std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<Endpoint> endpoint_;  // Either lock is enough to use it.
  std::unique_ptr<Endpoint> retired_;

  std::mutex adopting_;
  std::mutex mutex_;  // Guards the next two.
  std::vector<std::weak_ptr<GrpcCall>> calls_;
  std::map<std::string, bool> health_;
  std::jthread watchdog_;
};

GrpcServer::GrpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

GrpcServer::~GrpcServer() = default;

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    const service::ServerState& state, std::unique_ptr<net::Listener> listener,
    const CallLimits& limits, const net::Tls* tls) {
  auto impl = std::make_unique<Impl>(state, std::move(listener), limits, tls);
  RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(impl)));
}

std::shared_ptr<grpc::Channel> GrpcServer::InProcessChannel() { return impl_->InProcessChannel(); }

void GrpcServer::ReportHealth() { impl_->ReportHealth(); }

void GrpcServer::BeginDrain() { impl_->BeginDrain(); }

void GrpcServer::Drain(engine::Clock::duration timeout) { impl_->Drain(timeout); }

}  // namespace sardine::rpc
