// The commands that are gRPC clients, of a running server or of one inside this process.
#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>

#include <iostream>

#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/base/status.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/cli/commands.h"
#include "server/cli/local_server.h"

namespace sardine {
namespace {

constexpr std::chrono::seconds kQueryTimeout(5);

using Channel = std::shared_ptr<grpc::Channel>;

// On a busy machine, gRPC 1.51 now and then fails a process's first connection with "No such file
// or directory". So it gets time for a few tries. If they all fail, the call says why.
Channel Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  Channel channel =
      grpc::CreateCustomChannel("dns:///" + address, grpc::InsecureChannelCredentials(), arguments);
  channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  return channel;
}

absl::Status WithChannel(const Invocation& invocation,
                         absl::FunctionRef<grpc::Status(const Channel&)> call) {
  const Settings& settings = invocation.settings;
  const Log log(settings.log_level == "info" ? "warning" : settings.log_level);
  const std::string address = JoinHostPort(settings.host, settings.grpc_port);
  grpc::Status status;
  if (invocation.has_model) {
    ASSIGN_OR_RETURN(const LocalServer server,
                     StartLocalServer(settings, invocation.environment, nullptr, log));
    status = call(server.grpc->InProcessChannel());
  } else {
    status = call(Connect(address));
  }
  const absl::Status result(static_cast<absl::StatusCode>(status.error_code()),
                            status.error_message());
  return invocation.has_model ? result : Annotate(result, Cat("server at ", address));
}

v1::GenerateRequest ToProto(const GenerateRequest& request) {
  v1::GenerateRequest out;
  out.set_prompt(std::get<std::string>(request.input));
  v1::Sampling& sampling = *out.mutable_sampling();
  if (request.temperature) sampling.set_temperature(*request.temperature);
  if (request.top_p) sampling.set_top_p(*request.top_p);
  if (request.seed) sampling.set_seed(*request.seed);
  if (request.max_tokens) out.mutable_stopping()->set_max_tokens(*request.max_tokens);
  for (const std::string& stop : request.stop) out.mutable_stopping()->add_stop(stop);
  return out;
}

}  // namespace

absl::Status RunGenerate(const Invocation& invocation, const GenerateRequest& request) {
  return WithChannel(invocation, [&](const Channel& channel) {
    grpc::ClientContext context;
    const auto stub = v1::Inference::NewStub(channel);
    const auto stream = stub->GenerateStream(&context, ToProto(request));
    bool started = false;
    for (v1::GenerateResponse delta; stream->Read(&delta); started = true) {
      for (const v1::Choice& choice : delta.choices()) std::cout << choice.text() << std::flush;
    }
    if (started) std::cout << '\n';
    return stream->Finish();
  });
}

absl::Status RunInfo(const Invocation& invocation) {
  return WithChannel(invocation, [](const Channel& channel) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kQueryTimeout);
    v1::GetModelInfoResponse info;
    grpc::Status status = v1::Inference::NewStub(channel)->GetModelInfo(&context, {}, &info);
    google::protobuf::util::JsonPrintOptions options;
    options.add_whitespace = true;
    options.preserve_proto_field_names = true;
    std::string json;
    if (status.ok() && google::protobuf::util::MessageToJsonString(info, &json, options).ok()) {
      std::cout << json;
    }
    return status;
  });
}

absl::Status RunHealth(const Invocation& invocation) {
  using grpc::health::v1::HealthCheckResponse;
  return WithChannel(invocation, [](const Channel& channel) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kQueryTimeout);
    HealthCheckResponse health;
    grpc::Status status = grpc::health::v1::Health::NewStub(channel)->Check(&context, {}, &health);
    if (!status.ok()) return status;
    const std::string& name = HealthCheckResponse::ServingStatus_Name(health.status());
    if (health.status() != HealthCheckResponse::SERVING)
      return grpc::Status(grpc::UNAVAILABLE, name);
    std::cout << name << '\n';
    return status;
  });
}

}  // namespace sardine
