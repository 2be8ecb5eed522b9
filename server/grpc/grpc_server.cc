#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <condition_variable>

#include "grpc/health/v1/health.pb.h"
#include "kernels/base/status.h"
#include "sardine/v1/attention.grpc.pb.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/grpc/call.h"
#include "server/grpc/convert.h"

namespace sardine {
namespace {

constexpr std::chrono::milliseconds kTick(200);

using Inference = v1::Inference;

grpc::ServerUnaryReactor* Finish(grpc::CallbackServerContext& context,
                                 const absl::Status& status = absl::OkStatus()) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

// Answers the two queries on the spot, and leaves each other method to a GrpcCall.
class InferenceMethods : public Inference::WithCallbackMethod_GetModelInfo<
                             Inference::WithCallbackMethod_GetLoad<Inference::Service>> {
 public:
  explicit InferenceMethods(Services services) : services_(services) {
    const auto* methods = v1::GenerateRequest::descriptor()->file()->FindServiceByName("Inference");
    for (int i = 0; i < methods->method_count(); ++i) {
      const std::string& name = methods->method(i)->name();
      if (name != "GetModelInfo" && name != "GetLoad") MarkMethodGeneric(i);
    }
  }

  grpc::ServerUnaryReactor* GetModelInfo(grpc::CallbackServerContext* context,
                                         const v1::GetModelInfoRequest* /*request*/,
                                         v1::GetModelInfoResponse* response) override {
    if (services_.inference == nullptr) return Finish(*context, NoModelError());
    *response = ToProto(services_.inference->model());
    return Finish(*context);
  }

  grpc::ServerUnaryReactor* GetLoad(grpc::CallbackServerContext* context,
                                    const v1::GetLoadRequest* /*request*/,
                                    v1::GetLoadResponse* response) override {
    *response = ToProto(services_.inference != nullptr
                            ? services_.inference->GetLoad()
                            : Load{.masks = services_.attention.attention().CacheStats()});
    return Finish(*context);
  }

 private:
  const Services services_;
};

// Leaves each method to a GrpcCall, and is there for reflection to list.
class AttentionMethods : public v1::Attention::Service {
 public:
  AttentionMethods() {
    const auto* methods = v1::AttendRequest::descriptor()->file()->FindServiceByName("Attention");
    for (int i = 0; i < methods->method_count(); ++i) MarkMethodGeneric(i);
    // gRPC takes a service's name from its methods that are not generic, so one is made up.
    using Bytes = grpc::ByteBuffer;
    AddMethod(new grpc::internal::RpcServiceMethod("/sardine.v1.Attention/-",
                                                   grpc::internal::RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRawCallback(methods->method_count(),
                          new grpc::internal::CallbackUnaryHandler<Bytes, Bytes>(
                              [](grpc::CallbackServerContext* context, const Bytes*, Bytes*) {
                                return Finish(*context, Unsupported("there is no such method"));
                              }));
  }
};

}  // namespace

class GrpcServer::Impl : public grpc::CallbackGenericService {
 public:
  Impl(Services services, std::unique_ptr<Listener> listener, const CallLimits& limits)
      : services_(services), limits_(limits), listener_(std::move(listener)), methods_(services) {}

  ~Impl() override { Stop(Clock::duration::zero()); }

  absl::Status Start() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Links in the health protocol's descriptor, for reflection to find.
    grpc::health::v1::HealthCheckRequest::descriptor();

    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxAttentionRequestBytes);
    // By default gRPC hangs up on a client that pings during a long, silent call.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.RegisterService(&methods_);
    builder.RegisterService(&attention_methods_);
    builder.RegisterCallbackGenericService(this);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        grpc::InsecureServerCredentials());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC could not start");
    ReportHealth();
    watchdog_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
    if (listener_ == nullptr) return absl::OkStatus();
    return listener_->Start([this](int fd) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.fd = fd;
      acceptor_->HandleNewConnection(&connection);
    });
  }

  bool Drain(Clock::duration timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    Service* inference = services_.inference;
    if (inference != nullptr) inference->StopAccepting();
    services_.attention.StopAccepting();
    ReportHealth();
    const bool drained = (inference == nullptr || inference->Drain(timeout)) &&
                         services_.attention.Drain(deadline - Clock::now());
    // The last replies may still be on their way out.
    while (HasCalls() && Clock::now() < deadline) std::this_thread::sleep_for(kTick / 20);
    Stop(kTick);
    return drained;
  }

  std::shared_ptr<grpc::Channel> InProcessChannel() { return server_->InProcessChannel({}); }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const auto call = std::make_shared<GrpcCall>(*context, services_, limits_);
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

  void ReportHealth() {
    const std::scoped_lock lock(mutex_);
    const bool attending = services_.attention.Accepting();
    const bool generating = services_.inference != nullptr && services_.inference->Healthy();
    const std::pair health(attending, generating);
    if (std::exchange(health_, health) == health) return;
    grpc::HealthCheckServiceInterface& out = *server_->GetHealthCheckService();
    out.SetServingStatus("", services_.inference == nullptr ? attending : generating);
    out.SetServingStatus(Inference::service_full_name(), generating);
    out.SetServingStatus(v1::Attention::service_full_name(), attending);
  }

  void Stop(Clock::duration grace) {
    listener_.reset();
    watchdog_ = {};
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + grace);
  }

  const Services services_;
  const CallLimits limits_;
  std::unique_ptr<Listener> listener_;
  InferenceMethods methods_;
  AttentionMethods attention_methods_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;  // Guards the next two.
  std::vector<std::weak_ptr<GrpcCall>> calls_;
  std::optional<std::pair<bool, bool>> health_;
  std::jthread watchdog_;
};

GrpcServer::GrpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

GrpcServer::~GrpcServer() = default;

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Services services,
                                                              std::unique_ptr<Listener> listener,
                                                              const CallLimits& limits) {
  auto impl = std::make_unique<Impl>(services, std::move(listener), limits);
  RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(impl)));
}

std::shared_ptr<grpc::Channel> GrpcServer::InProcessChannel() { return impl_->InProcessChannel(); }

bool GrpcServer::Drain(Clock::duration timeout) { return impl_->Drain(timeout); }

}  // namespace sardine
