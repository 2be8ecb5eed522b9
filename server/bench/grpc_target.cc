// Sardine's own API, through one completion queue. Calls are generic, so that a request is
// serialized before its time comes.
#include <google/protobuf/util/json_util.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <list>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/status.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/bench/openai.h"
#include "server/bench/report.h"
#include "server/bench/target.h"
#include "server/net/tls.h"

namespace sardine::bench {
namespace {

gpr_timespec After(double seconds) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(static_cast<int64_t>(seconds * 1e6), GPR_TIMESPAN));
}

void SetIds(const TokenIds& ids, v1::TokenIds& out) {
  out.mutable_ids()->Add(ids.begin(), ids.end());
}

const char* MethodOf(Api api) {
  if (Generates(api)) return "/sardine.v1.Inference/GenerateStream";
  return api == Api::kRerank ? "/sardine.v1.Inference/Rerank" : "/sardine.v1.Inference/Embed";
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const Url& url, const TargetOptions& options) {
  constexpr int64_t kMaxCaBytes = 16 << 20;
  if (url.scheme != "grpcs") return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions tls;
  if (!options.ca_file.empty()) {
    ASSIGN_OR_RETURN(tls.pem_root_certs, ReadFile(options.ca_file, kMaxCaBytes));
  }
  if (!options.client_certificate.empty()) {
    ASSIGN_OR_RETURN(const net::TlsIdentity own,
                     net::TlsIdentity::Read({options.client_certificate, options.client_key}));
    tls.pem_cert_chain = own.chain;
    tls.pem_private_key = own.key;
  }
  return grpc::SslCredentials(tls);
}

class GrpcTarget final : public Target {
 public:
  GrpcTarget(const Url& url, const std::shared_ptr<grpc::ChannelCredentials>& credentials,
             TargetOptions options)
      : url_(url),
        options_(std::move(options)),
        channel_(NewChannel(url.Authority(), credentials)),
        stub_(channel_) {}

  ~GrpcTarget() override {
    Abandon();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) continue;
  }

  absl::Status ReadExtra() {
    const RequestSettings& settings = options_.settings;
    if (settings.extra.IsNull()) return absl::OkStatus();
    google::protobuf::Message* request = &generate_;
    if (options_.api == Api::kEmbeddings) request = &embed_;
    if (options_.api == Api::kRerank) request = &rerank_;
    const auto status =
        google::protobuf::util::JsonStringToMessage(CompactJson(settings.extra), request);
    if (status.ok()) return absl::OkStatus();
    return Invalid("--extra must hold fields of ", request->GetTypeName(), ": ",
                   OneLine(status.ToString()));
  }

  absl::Status Probe() {
    // A process's first connection can fail for no lasting reason, so it gets time for more tries.
    channel_->WaitForConnected(After(0.5));
    std::string& model = options_.settings.model;
    ASSIGN_OR_RETURN(const v1::GetModelInfoResponse first, AskForModel(model));
    if (model.empty()) {
      std::vector<ListedModel> models;
      for (const std::string& name : first.served_models()) {
        ASSIGN_OR_RETURN(const v1::GetModelInfoResponse info, AskForModel(name));
        models.push_back({name, {info.jobs().begin(), info.jobs().end()}});
      }
      model = ChooseModel(models, options_.api);
    }
    const auto complete = [&](auto& request) {
      request.set_model(model);
      if (request.cache_salt().empty()) request.set_cache_salt(FreshCacheSalt());
    };
    complete(generate_);
    complete(embed_);
    complete(rerank_);
    return absl::OkStatus();
  }

  std::string Model() const override { return options_.settings.model; }

  std::string Encode(const Request& request) const override {
    if (Generates(request.api)) return EncodeGenerate(request);
    return request.api == Api::kRerank ? EncodeRerank(request) : EncodeEmbed(request);
  }

  void Send(const Body& body, Outcome& outcome) override {
    Call& call = calls_.emplace_front();
    call.place = calls_.begin();
    call.body = &body;
    call.outcome = &outcome;
    Prepare(call.context, options_.timeout);
    call.stream = stub_.PrepareCall(&call.context, MethodOf(body.api), &queue_);
    call.stream->StartCall(&call);
  }

  int Wait(double until) override {
    // gRPC rounds a deadline up to a millisecond, so the last of a wait is spent in short naps.
    constexpr double kCoarse = 1.5e-3;
    constexpr double kNap = 2e-4;
    // Even when `until` has passed, so that a harness which is behind with sending still listens.
    constexpr int kEventsWhenLate = 64;
    int ended = 0;
    for (int late = 0; late < kEventsWhenLate;) {
      const double left = ended > 0 ? 0 : until - Now();
      void* tag = nullptr;
      bool ok = false;
      const gpr_timespec deadline =
          left > kCoarse ? After(left - kCoarse) : gpr_inf_past(GPR_CLOCK_MONOTONIC);
      if (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
        ended += Advance(*static_cast<Call*>(tag), ok) ? 1 : 0;
        late += left <= 0 ? 1 : 0;
      } else if (left <= 0) {
        break;
      } else if (left <= kCoarse) {
        std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, kNap)));
      }
    }
    return ended;
  }

  void Abandon() override {
    Outcome unwanted;
    for (Call& call : calls_) {
      call.outcome = &unwanted;
      call.context.TryCancel();
    }
    while (!calls_.empty()) Wait(Now() + 1);
  }

 private:
  // It has one operation in the queue at a time, and is that operation's tag.
  struct Call {
    enum Stage { kStarting, kWriting, kReading, kFinishing };

    Stage stage = kStarting;
    std::list<Call>::iterator place;
    const Body* body = nullptr;
    Outcome* outcome = nullptr;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
    grpc::ByteBuffer message;
    grpc::Status status;
  };

  static std::shared_ptr<grpc::Channel> NewChannel(
      const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetMaxReceiveMessageSize(256 << 20);
    return grpc::CreateCustomChannel("dns:///" + address, credentials, arguments);
  }

  void Prepare(grpc::ClientContext& context, double timeout) const {
    context.set_deadline(After(timeout));
    if (!options_.api_key.empty())
      context.AddMetadata("authorization", "Bearer " + options_.api_key);
  }

  absl::StatusOr<v1::GetModelInfoResponse> AskForModel(const std::string& name) const {
    grpc::ClientContext context;
    Prepare(context, kProbeSeconds);
    v1::GetModelInfoRequest request;
    request.set_model(name);
    v1::GetModelInfoResponse info;
    const grpc::Status status =
        v1::Inference::NewStub(channel_)->GetModelInfo(&context, request, &info);
    if (status.ok()) return info;
    // gRPC does not say what went wrong in a handshake.
    const char* hint = url_.scheme == "grpcs"
                           ? "; check --tls-ca, --tls-client-cert and the name in its certificate"
                           : "; for TLS, use grpcs://";
    const bool connected = channel_->GetState(false) == GRPC_CHANNEL_READY;
    return absl::UnavailableError(
        Cat("cannot ask ", url_.Origin(), " for its model: ", OneLine(status.error_message()),
            connected || status.error_message().find("Connection refused") != std::string::npos
                ? ""
                : hint));
  }

  std::string EncodeGenerate(const Request& request) const {
    const RequestSettings& settings = options_.settings;
    v1::GenerateRequest out;
    const Prompt& prompt = request.prompts.front();
    if (const auto* text = std::get_if<std::string>(&prompt)) {
      out.set_prompt(*text);
    } else if (const auto* ids = std::get_if<TokenIds>(&prompt)) {
      SetIds(*ids, *out.mutable_tokens());
    } else {
      for (const Message& message : std::get<Chat>(prompt)) {
        v1::Chat::Message& added = *out.mutable_chat()->add_messages();
        added.set_role(message.role);
        added.set_content(message.content);
      }
    }
    out.mutable_sampling()->set_temperature(settings.temperature);
    if (settings.top_p) out.mutable_sampling()->set_top_p(*settings.top_p);
    out.mutable_stopping()->set_max_tokens(request.max_tokens);
    out.mutable_stopping()->set_ignore_eos(!settings.stop_at_eos);
    out.MergeFrom(generate_);
    return out.SerializeAsString();
  }

  std::string EncodeEmbed(const Request& request) const {
    v1::EmbedRequest out = embed_;
    for (const Prompt& prompt : request.prompts) {
      if (const auto* text = std::get_if<std::string>(&prompt)) {
        out.add_inputs()->set_text(*text);
      } else {
        SetIds(std::get<TokenIds>(prompt), *out.add_inputs()->mutable_tokens());
      }
    }
    return out.SerializeAsString();
  }

  std::string EncodeRerank(const Request& request) const {
    v1::RerankRequest out;
    out.set_query(request.query);
    for (const Prompt& prompt : request.prompts) out.add_documents(std::get<std::string>(prompt));
    out.MergeFrom(rerank_);
    return out.SerializeAsString();
  }

  // Whether the call has ended.
  bool Advance(Call& call, bool ok) {
    if (call.stage == Call::kFinishing) {
      Finish(call);
      calls_.erase(call.place);
      return true;
    }
    if (!ok) {
      call.stage = Call::kFinishing;
      call.stream->Finish(&call.status, &call);
    } else if (call.stage == Call::kStarting) {
      call.stage = Call::kWriting;
      const grpc::Slice bytes(call.body->bytes);
      call.stream->WriteLast(grpc::ByteBuffer(&bytes, 1), {}, &call);
    } else {
      if (call.stage == Call::kReading) TakeMessage(call);
      call.stage = Call::kReading;
      call.stream->Read(&call.message, &call);
    }
    return false;
  }

  template <typename Response>
  static bool Decode(Call& call, Response& response) {
    if (!grpc::SerializationTraits<Response>::Deserialize(&call.message, &response).ok()) {
      call.outcome->Fail("malformed", "a message cannot be parsed");
      return false;
    }
    if (response.has_usage()) {
      call.outcome->prompt_tokens = response.usage().prompt_tokens();
      call.outcome->output_tokens = response.usage().completion_tokens();
      call.outcome->cached_tokens = response.usage().cached_tokens();
    }
    return true;
  }

  void TakeMessage(Call& call) {
    const double now = Now();
    Outcome& outcome = *call.outcome;
    if (call.body->api == Api::kEmbeddings) {
      v1::EmbedResponse reply;
      if (Decode(call, reply)) CheckResultCount(*call.body, reply.embeddings_size(), outcome);
      return;
    }
    if (call.body->api == Api::kRerank) {
      v1::RerankResponse reply;
      if (Decode(call, reply)) CheckResultCount(*call.body, reply.results_size(), outcome);
      return;
    }
    const auto has_token = [](const v1::Choice& choice) { return !choice.token_ids().empty(); };
    if (Decode(call, delta_) && std::ranges::any_of(delta_.choices(), has_token) &&
        std::ssize(outcome.arrivals) < kMaxTokens) {
      outcome.arrivals.push_back(now);
    }
  }

  void Finish(const Call& call) const {
    Outcome& outcome = *call.outcome;
    outcome.ended = Now();
    const auto code = static_cast<absl::StatusCode>(call.status.error_code());
    if (code == absl::StatusCode::kDeadlineExceeded) {
      outcome.Fail("timeout", Cat("no end after ", options_.timeout, " s"));
    } else if (!call.status.ok()) {
      outcome.Fail(Cat("grpc_", absl::AsciiStrToLower(absl::StatusCodeToString(code))),
                   call.status.error_message());
    } else if (!outcome.prompt_tokens) {
      outcome.Fail("cut", "the call ended without its usage");
    }
  }

  const Url url_;
  TargetOptions options_;
  v1::GenerateRequest generate_;  // The fields that all requests share, as are the next two.
  v1::EmbedRequest embed_;
  v1::RerankRequest rerank_;
  v1::GenerateResponse delta_;  // Kept for its memory.
  std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::list<Call> calls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> OpenGrpcTarget(const Url& url,
                                                       const TargetOptions& options) {
  ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(url, options));
  auto target = std::make_unique<GrpcTarget>(url, credentials, options);
  RETURN_IF_ERROR(target->ReadExtra());
  RETURN_IF_ERROR(target->Probe());
  return std::unique_ptr<Target>(std::move(target));
}

}  // namespace sardine::bench
