// The commands that are gRPC clients, of a running server or of one inside this process.
#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <iostream>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/unicode.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/cli/commands.h"
#include "server/cli/connect.h"
#include "server/cli/local_server.h"
#include "server/grpc/call_limits.h"

namespace sardine::cli {
namespace {

constexpr std::chrono::seconds kQueryTimeout(5);

using Channel = std::shared_ptr<grpc::Channel>;

absl::Status WithChannel(const Invocation& invocation,
                         absl::FunctionRef<grpc::Status(const Channel&)> call, bool probe = false) {
  const Settings& settings = invocation.settings;
  const Log log(settings.log_level == "info" ? "warning" : settings.log_level, /*json=*/false);
  const std::string address = net::JoinHostPort(settings.host, settings.grpc_port);
  grpc::Status status;
  if (invocation.has_model) {
    const net::ApiKeys none;
    LocalServer server(settings, none, log);
    ASSIGN_OR_RETURN(const Channel channel, server.ConnectInProcess());
    RETURN_IF_ERROR(server.Load(invocation.environment));
    status = call(channel);
  } else {
    ASSIGN_OR_RETURN(const Channel channel, Connect(settings, probe));
    status = call(channel);
  }
  const absl::Status result(static_cast<absl::StatusCode>(status.error_code()),
                            status.error_message());
  return invocation.has_model ? result : Annotate(result, Cat("server at ", address));
}

// Empty leaves the choice to the server.
std::string ModelOf(const Invocation& invocation) {
  return invocation.has_model ? "" : invocation.settings.served_model_name;
}

// All but the input.
v1::GenerateRequest ToProto(const Invocation& invocation, const service::GenerateRequest& request) {
  v1::GenerateRequest out;
  out.set_model(ModelOf(invocation));
  v1::Sampling& sampling = *out.mutable_sampling();
  if (request.temperature) sampling.set_temperature(*request.temperature);
  if (request.top_p) sampling.set_top_p(*request.top_p);
  if (request.seed) sampling.set_seed(*request.seed);
  if (request.max_tokens) out.mutable_stopping()->set_max_tokens(*request.max_tokens);
  for (const std::string& stop : request.stop) out.mutable_stopping()->add_stop(stop);
  return out;
}

// Prints the text as it comes, and keeps it in `text`. Thinking goes to standard error.
grpc::Status PrintStream(const Channel& channel, const v1::GenerateRequest& request,
                         std::string& text) {
  grpc::ClientContext context;
  const auto stub = v1::Inference::NewStub(channel);
  const auto stream = stub->GenerateStream(&context, request);
  bool started = false;
  bool thinking = false;
  for (v1::GenerateResponse delta; stream->Read(&delta); started = true) {
    for (const v1::Choice& choice : delta.choices()) {
      std::cerr << choice.reasoning_content();
      thinking = thinking || !choice.reasoning_content().empty();
      if (!choice.text().empty() && std::exchange(thinking, false)) std::cerr << "\n\n";
      std::cout << choice.text() << std::flush;
      text += choice.text();
    }
  }
  if (started) std::cout << '\n' << std::flush;
  return stream->Finish();
}

void AddMessage(const std::string& role, const std::string& content, v1::GenerateRequest& request) {
  v1::Chat::Message& message = *request.mutable_chat()->add_messages();
  message.set_role(role);
  message.set_content(content);
}

// The next line that is not blank. A terminal gets a prompt.
std::optional<std::string> ReadTurn() {
  const bool terminal = isatty(STDIN_FILENO) != 0;
  while (true) {
    if (terminal) std::cerr << "> ";
    std::string line;
    if (!std::getline(std::cin, line)) break;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (!IsValidUtf8(line) || !text::StripLeadingSpace(line).empty()) return line;
  }
  if (terminal) std::cerr << '\n';
  return std::nullopt;
}

using ImageParts = std::vector<v1::Chat::Part>;

// A file is read here, and a URL is left to the server.
absl::Status AddImagePart(const std::string& name, ImageParts& images) {
  v1::Chat::Part part;
  if (name.starts_with("data:") || name.find("://") != std::string::npos) {
    if (!IsValidUtf8(name)) return Invalid("the image's URL is not valid UTF-8");
    part.set_image_url(name);
  } else {
    ASSIGN_OR_RETURN(*part.mutable_image(), ReadFile(name, rpc::kMaxRequestBytes));
  }
  images.push_back(std::move(part));
  return absl::OkStatus();
}

// What follows "/image" in a line that starts so.
std::optional<std::string> ImageNameIn(const std::string& line) {
  constexpr std::string_view kCommand = "/image ";
  if (!line.starts_with(kCommand)) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(line.substr(kCommand.size())));
}

// The conversation in `request` grows only if the turn is answered.
grpc::Status TakeTurn(const Channel& channel, const std::string& turn, ImageParts images,
                      v1::GenerateRequest& request) {
  if (!IsValidUtf8(turn)) return {grpc::INVALID_ARGUMENT, "the turn is not valid UTF-8"};
  v1::Chat::Message& message = *request.mutable_chat()->add_messages();
  message.set_role("user");
  for (v1::Chat::Part& image : images) *message.add_parts() = std::move(image);
  images.empty() ? message.set_content(turn) : message.add_parts()->set_text(turn);
  std::string reply;
  grpc::Status status = PrintStream(channel, request, reply);
  if (status.ok()) {
    AddMessage("assistant", reply, request);
  } else {
    request.mutable_chat()->mutable_messages()->RemoveLast();
  }
  return status;
}

// Whether another turn may fare better.
bool IsRefusal(const grpc::Status& status, bool has_images) {
  const grpc::StatusCode code = status.error_code();
  return code == grpc::INVALID_ARGUMENT || code == grpc::OUT_OF_RANGE ||
         code == grpc::RESOURCE_EXHAUSTED || (has_images && code == grpc::FAILED_PRECONDITION);
}

}  // namespace

absl::Status RunGenerate(const Invocation& invocation, const service::GenerateRequest& request) {
  return WithChannel(invocation, [&](const Channel& channel) {
    v1::GenerateRequest proto = ToProto(invocation, request);
    proto.set_prompt(std::get<std::string>(request.input));
    std::string text;
    return PrintStream(channel, proto, text);
  });
}

absl::Status RunChat(const Invocation& invocation, const service::GenerateRequest& request,
                     const std::optional<std::string>& system,
                     const std::vector<std::string>& images) {
  v1::GenerateRequest proto = ToProto(invocation, request);
  if (system) {
    if (!IsValidUtf8(*system)) return Invalid("--system is not valid UTF-8");
    AddMessage("system", *system, proto);
  }
  ImageParts pending;
  for (const std::string& name : images)
    RETURN_IF_ERROR(Annotate(AddImagePart(name, pending), "--image"));
  absl::Status unread;  // The first of the next turn's images that could not be read.
  int64_t turns = 0;
  int64_t refused = 0;
  RETURN_IF_ERROR(WithChannel(invocation, [&](const Channel& channel) {
    while (const std::optional<std::string> turn = ReadTurn()) {
      if (const std::optional<std::string> name = ImageNameIn(*turn)) {
        unread.Update(AddImagePart(*name, pending));
        continue;
      }
      ++turns;
      const bool has_images = !pending.empty();
      grpc::Status status =
          unread.ok() ? TakeTurn(channel, *turn, std::move(pending), proto)
                      : grpc::Status(grpc::INVALID_ARGUMENT, std::string(unread.message()));
      pending = {};
      unread = absl::OkStatus();
      if (status.ok()) continue;
      if (!IsRefusal(status, has_images)) return status;
      ++refused;
      std::cerr << "sardine: turn " << turns << " is left out: " << status.error_message() << '\n';
    }
    return grpc::Status::OK;
  }));
  RETURN_IF_ERROR(unread);
  if (refused > 0) return Invalid("refused ", refused, " of ", turns, " turns");
  return pending.empty() ? absl::OkStatus()
                         : Invalid("an image was not sent, since no turn followed it");
}

absl::Status RunInfo(const Invocation& invocation) {
  v1::GetModelInfoRequest which;
  which.set_model(ModelOf(invocation));
  return WithChannel(invocation, [&](const Channel& channel) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kQueryTimeout);
    v1::GetModelInfoResponse info;
    grpc::Status status = v1::Inference::NewStub(channel)->GetModelInfo(&context, which, &info);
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
  const auto check = [](const Channel& channel) {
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
  };
  return WithChannel(invocation, check, /*probe=*/true);
}

}  // namespace sardine::cli
