// Sardine's own API, through one completion queue. Calls are generic, so that a request is
// serialized before its time comes.
#include <google/protobuf/util/json_util.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <list>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "sardine/v1/inference.grpc.pb.h"
#include "server/bench/openai.h"
#include "server/bench/report.h"
#include "server/bench/target.h"

namespace sardine::bench {
namespace {

gpr_timespec After(double seconds) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(static_cast<int64_t>(seconds * 1e6), GPR_TIMESPAN));
}

void SetIds(const TokenIds& ids, v1::TokenIds& out) {
  out.mutable_ids()->Add(ids.begin(), ids.end());
}

class GrpcTarget final : public Target {
 public:
  GrpcTarget(const std::string& address, TargetOptions options)
      : options_(std::move(options)), channel_(NewChannel(address)), stub_(channel_) {}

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
    if (options_.embeds) request = &embed_;
    const auto status =
        google::protobuf::util::JsonStringToMessage(CompactJson(settings.extra), request);
    if (status.ok()) return absl::OkStatus();
    return Invalid("--extra must hold fields of ", request->GetTypeName(), ": ",
                   OneLine(status.ToString()));
  }

  absl::Status Probe(const std::string& address) {
    // A process's first connection can fail for no lasting reason, so it gets time for more tries.
    channel_->WaitForConnected(After(0.5));
    std::string& model = options_.settings.model;
    ASSIGN_OR_RETURN(const v1::GetModelInfoResponse first, AskForModel(address, model));
    if (model.empty()) {
      std::vector<ListedModel> models;
      for (const std::string& name : first.served_models()) {
        ASSIGN_OR_RETURN(const v1::GetModelInfoResponse info, AskForModel(address, name));
        models.push_back({name, {info.jobs().begin(), info.jobs().end()}});
      }
      model = ChooseModel(models, options_.embeds);
    }
    generate_.set_model(model);
    embed_.set_model(model);
    if (generate_.cache_salt().empty()) generate_.set_cache_salt(FreshCacheSalt());
    if (embed_.cache_salt().empty()) embed_.set_cache_salt(FreshCacheSalt());
    return absl::OkStatus();
  }

  std::string Model() const override { return options_.settings.model; }

  std::string Encode(const Request& request) const override {
    return request.api == Api::kEmbeddings ? EncodeEmbed(request) : EncodeGenerate(request);
  }

  void Send(const Body& body, Outcome& outcome) override {
    Call& call = calls_.emplace_front();
    call.place = calls_.begin();
    call.body = &body;
    call.outcome = &outcome;
    Prepare(call.context, options_.timeout);
    const char* method = body.api == Api::kEmbeddings ? "/sardine.v1.Inference/Embed"
                                                      : "/sardine.v1.Inference/GenerateStream";
    call.stream = stub_.PrepareCall(&call.context, method, &queue_);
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

  static std::shared_ptr<grpc::Channel> NewChannel(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetMaxReceiveMessageSize(256 << 20);
    return grpc::CreateCustomChannel("dns:///" + address, grpc::InsecureChannelCredentials(),
                                     arguments);
  }

  void Prepare(grpc::ClientContext& context, double timeout) const {
    context.set_deadline(After(timeout));
    if (!options_.api_key.empty())
      context.AddMetadata("authorization", "Bearer " + options_.api_key);
  }

  absl::StatusOr<v1::GetModelInfoResponse> AskForModel(const std::string& address,
                                                       const std::string& name) const {
    grpc::ClientContext context;
    Prepare(context, kProbeSeconds);
    v1::GetModelInfoRequest request;
    request.set_model(name);
    v1::GetModelInfoResponse info;
    const grpc::Status status =
        v1::Inference::NewStub(channel_)->GetModelInfo(&context, request, &info);
    if (status.ok()) return info;
    return absl::UnavailableError(
        Cat("cannot ask grpc://", address, " for its model: ", OneLine(status.error_message())));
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
      if (Decode(call, reply) && reply.embeddings_size() != call.body->inputs) {
        outcome.Fail("malformed",
                     Cat(reply.embeddings_size(), " vectors for ", call.body->inputs, " inputs"));
      }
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

  TargetOptions options_;
  v1::GenerateRequest generate_;  // The fields that all requests share, as is the next.
  v1::EmbedRequest embed_;
  v1::GenerateResponse delta_;  // Kept for its memory.
  std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::list<Call> calls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> OpenGrpcTarget(const std::string& address,
                                                       const TargetOptions& options) {
  auto target = std::make_unique<GrpcTarget>(address, options);
  RETURN_IF_ERROR(target->ReadExtra());
  RETURN_IF_ERROR(target->Probe(address));
  return std::unique_ptr<Target>(std::move(target));
}

}  // namespace sardine::bench
