#include "server/grpc/call.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include "base/busy.h"
#include "base/out_of_memory.h"
#include "base/status.h"
#include "server/grpc/admin_methods.h"
#include "server/grpc/attention_methods.h"
#include "server/grpc/convert.h"
#include "server/grpc/wire_limits.h"
#include "server/net/request_id.h"
#include "server/service/admin.h"
#include "server/service/classify_job.h"
#include "server/service/clear_caches_job.h"
#include "server/service/detokenize_job.h"
#include "server/service/embed_job.h"
#include "server/service/generate_job.h"
#include "server/service/rerank_job.h"
#include "server/service/score_job.h"
#include "server/service/tokenize_job.h"

namespace sardine::rpc {
namespace {

using google::protobuf::MessageLite;

constexpr std::chrono::years kLongestDeadline(1);
// A message of this size is not counted among the unread, so that large ones cannot keep it out.
constexpr int64_t kFreeReplyBytes = 32 << 10;

std::string_view MetadataOf(const grpc::ServerContextBase& context, const char* key) {
  const auto [first, last] = context.client_metadata().equal_range(key);
  return first == last ? "" : std::string_view(first->second.data(), first->second.size());
}

// As PEM, or empty if the client showed none.
std::string CertificateOf(const grpc::ServerContextBase& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer == nullptr) return "";
  const auto found = peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return found.empty() ? "" : std::string(found[0].data(), found[0].size());
}

}  // namespace

absl::StatusOr<service::ClientInfo> CheckKey(const grpc::ServerContextBase& context,
                                             const service::ServerState& state) {
  return state.auth.Identify(MetadataOf(context, "authorization"), CertificateOf(context));
}

absl::Status GrpcCall::Admit() {
  const bool admin = IsAdminMethod(context_.method());
  const absl::StatusOr<service::ClientInfo> client =
      admin && state_.admin != nullptr
          ? state_.auth.IdentifyAdmin(MetadataOf(context_, "authorization"),
                                      CertificateOf(context_))
          : CheckKey(context_, state_);
  if (client.ok()) client_ = *client;
  client_.request_id = net::RequestIdFrom(MetadataOf(context_, "x-request-id"));
  RETURN_IF_ERROR(client.status());
  if (admin && state_.admin == nullptr) {
    return Unsupported("sardine.v1.Admin is off: the server was started with no --admin-key-file");
  }
  // A call with no deadline has the end of time for one.
  const auto left = context_.deadline() - std::chrono::system_clock::now();
  if (left < kLongestDeadline) client_.deadline = client_.arrived + left;
  return state_.models.Loaded();
}

// A request's work may drop the last reference.
GrpcCall::~GrpcCall() {
  const MustAllocate must_allocate;
  received_.Clear();
  sending_.Clear();
}

void GrpcCall::Start() {
  self_ = shared_from_this();
  const absl::Status admitted = Admit();
  const std::scoped_lock lock(mutex_);
  if (!admitted.ok()) return FailLocked(admitted);
  waiting_since_ = engine::Clock::now();
  StartRead(&received_);
}

void GrpcCall::OnReadDone(bool ok) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_since_.reset();
    if (finished_) return;
  }
  const absl::Status status = ok ? CatchOutOfMemory([&] { return Dispatch(); })
                                 : Invalid("the call ended without a request");
  if (!status.ok()) Fail(status);
  // The call may have failed or been cancelled before it had an id to cancel.
  const std::scoped_lock lock(mutex_);
  if (!failure_.ok()) CancelWorkLocked();
}

template <typename Request>
absl::Status GrpcCall::PostToAttention(service::AttentionService::Kind kind) {
  const auto work = [call = shared_from_this()](Attention& attention, const Proceed& proceed) {
    const absl::Status status = CatchOutOfMemory([&]() -> absl::Status {
      Request request;
      RETURN_IF_ERROR(call->Parse(request));
      const MustAllocate must_allocate;  // The kernels' threads cannot be left in mid-loop.
      ASSIGN_OR_RETURN(const auto response, Answer(attention, request, proceed));
      call->Reply(response);
      return absl::OkStatus();
    });
    if (!status.ok()) call->Fail(status);
  };
  return state_.models.attention().Post(kind, static_cast<int64_t>(received_.Length()), cancelled_,
                                        work, service::TenantIdOf(client_));
}

template <typename Message>
absl::StatusOr<service::Service*> GrpcCall::Route(Message& request, std::string_view job) {
  RETURN_IF_ERROR(Parse(request));
  ASSIGN_OR_RETURN(choice_, state_.models.Choose(request.model(), job));
  service_ = &choice_->service();
  return &choice_->service();
}

template <typename Message, typename JobType>
absl::Status GrpcCall::RunJob() {
  Message message;
  ASSIGN_OR_RETURN(service::Service* const service, Route(message, JobType::kName));
  client_.cache_salt = message.cache_salt();
  ASSIGN_OR_RETURN(auto request, FromProto(std::move(message)));
  const auto done =
      [call = shared_from_this()](const absl::StatusOr<typename JobType::Reply>& result) {
        if (!result.ok()) return call->Fail(result.status());
        call->Reply(ToProto(*result, *call->choice_));
      };
  id_ = service->Run<JobType>(std::move(request), done, client_, choice_);
  return absl::OkStatus();
}

absl::Status GrpcCall::Dispatch() {
  using Kind = service::AttentionService::Kind;
  const std::string& path = context_.method();
  if (path == "/sardine.v1.Attention/Attend")
    return PostToAttention<v1::AttendRequest>(Kind::kAttend);
  if (path == "/sardine.v1.Attention/Explain")
    return PostToAttention<v1::ExplainRequest>(Kind::kExplain);
  if (received_.Length() > kMaxRequestBytes) {
    return Exhausted("the request has ", received_.Length(), " bytes, and the limit is ",
                     kMaxRequestBytes);
  }
  if (IsAdminMethod(path)) return Administer();
  constexpr std::string_view kPrefix = "/sardine.v1.Inference/";
  const std::string method = path.starts_with(kPrefix) ? path.substr(kPrefix.size()) : "";
  if (method == "ClearCaches") return ClearCaches();
  if (method == "GetLoad") return GetLoad();
  if (method == "GetModelInfo") return GetModelInfo();
  if (method == "Generate") return Generate(/*streaming=*/false);
  if (method == "GenerateStream") return Generate(/*streaming=*/true);
  if (method == "Score") return RunJob<v1::ScoreRequest, service::ScoreJob>();
  if (method == "Embed") return RunJob<v1::EmbedRequest, service::EmbedJob>();
  if (method == "Rerank") return RunJob<v1::RerankRequest, service::RerankJob>();
  if (method == "Classify") return RunJob<v1::ClassifyRequest, service::ClassifyJob>();
  if (method == "ClassifyTokens") return RunJob<v1::ClassifyRequest, service::ClassifyTokensJob>();
  if (method == "Tokenize") return Tokenize();
  if (method == "Detokenize") return Detokenize();
  return Unsupported("there is no method ", Quote(path));
}

absl::Status GrpcCall::Parse(google::protobuf::Message& request) {
  const auto check = [&] {
    const MustAllocate must_allocate;
    return CheckWireLimits(received_, *request.GetDescriptor());
  };
  ASSIGN_OR_RETURN(const int64_t bytes, check());
  const Reservation reservation(bytes);
  if (grpc::SerializationTraits<MessageLite>::Deserialize(&received_, &request).ok()) {
    return absl::OkStatus();
  }
  return Invalid("the request is not a well-formed ", request.GetTypeName(),
                 "; its strings (such as prompt, stop, text) must be valid UTF-8");
}

absl::Status GrpcCall::Generate(bool streaming) {
  v1::GenerateRequest message;
  ASSIGN_OR_RETURN(service::Service* const service, Route(message, service::GenerateJob::kName));
  client_.cache_salt = message.cache_salt();
  ASSIGN_OR_RETURN(service::GenerateRequest request, FromProto(std::move(message)));
  client_.streams = streaming;
  request.reply_limit = {limits_.max_unsent_bytes, /*gathered=*/!streaming};
  id_ = service->Run<service::GenerateJob>(std::move(request),
                                           std::bind_front(&GrpcCall::OnDelta, shared_from_this()),
                                           client_, choice_);
  return absl::OkStatus();
}

template <typename T, typename Convert>
service::Callback<T> GrpcCall::ReplyWith(Convert convert) {
  return
      [call = shared_from_this(), convert = std::move(convert)](const absl::StatusOr<T>& result) {
        result.ok() ? call->Reply(convert(*result)) : call->Fail(result.status());
      };
}

absl::Status GrpcCall::Tokenize() {
  v1::TokenizeRequest request;
  ASSIGN_OR_RETURN(service::Service* const service, Route(request));
  const auto done =
      ReplyWith<std::vector<int32_t>>([choice = choice_](const std::vector<int32_t>& ids) {
        v1::TokenizeResponse reply;
        reply.set_system_fingerprint(choice->fingerprint());
        reply.mutable_token_ids()->Add(ids.begin(), ids.end());
        return reply;
      });
  if (request.has_chat()) {
    if (request.add_special_tokens()) {
      return Invalid("add_special_tokens is for text: a chat has those that its template writes");
    }
    ASSIGN_OR_RETURN(chat::Chat chat, FromProto(std::move(*request.mutable_chat())));
    id_ = service->Run<service::TokenizeJob>({std::move(chat)}, done, client_, choice_);
    return absl::OkStatus();
  }
  const bool add_special = !request.has_add_special_tokens() || request.add_special_tokens();
  id_ = service->Run<service::TokenizeJob>({std::move(*request.mutable_text()), add_special}, done,
                                           client_, choice_);
  return absl::OkStatus();
}

absl::Status GrpcCall::Detokenize() {
  v1::DetokenizeRequest request;
  ASSIGN_OR_RETURN(service::Service* const service, Route(request));
  id_ = service->Run<service::DetokenizeJob>(
      {{request.token_ids().begin(), request.token_ids().end()}, request.skip_special_tokens()},
      ReplyWith<std::string>([choice = choice_](const std::string& text) {
        v1::DetokenizeResponse reply;
        reply.set_system_fingerprint(choice->fingerprint());
        reply.set_text(text);
        return reply;
      }),
      client_, choice_);
  return absl::OkStatus();
}

absl::Status GrpcCall::ClearCaches() {
  const bool shared = state_.auth.HasOtherTenants(CertificateOf(context_));
  if (state_.models.all().empty()) {
    if (!shared) state_.models.attention().attention().ClearCache();
    Reply(v1::ClearCachesResponse());
    return absl::OkStatus();
  }
  v1::ClearCachesRequest request;
  ASSIGN_OR_RETURN(service::Service* const service, Route(request));
  id_ = service->Run<service::ClearCachesJob>(
      {shared ? std::optional(service::TenantIdOf(client_)) : std::nullopt},
      ReplyWith<std::monostate>([](std::monostate) { return v1::ClearCachesResponse(); }), client_);
  return absl::OkStatus();
}

absl::Status GrpcCall::GetModelInfo() {
  v1::GetModelInfoRequest request;
  RETURN_IF_ERROR(Route(request).status());
  v1::GetModelInfoResponse reply = ToProto(*choice_);
  for (const auto& served : state_.models.List()) reply.add_served_models(served->name());
  Reply(reply);
  return absl::OkStatus();
}

absl::Status GrpcCall::GetLoad() {
  if (state_.models.all().empty()) {
    Reply(ToProto(service::Load{.masks = state_.models.attention().attention().CacheStats()}));
    return absl::OkStatus();
  }
  v1::GetLoadRequest request;
  ASSIGN_OR_RETURN(const service::Service* const service, Route(request));
  Reply(ToProto(service->GetLoad()));
  return absl::OkStatus();
}

absl::Status GrpcCall::Administer() {
  SARDINE_CHECK(client_.admin);
  const auto done = ReplyWith<std::vector<service::ModelState>>(StatesToProto);
  if (context_.method() == "/sardine.v1.Admin/GetState") {
    v1::GetStateRequest request;
    RETURN_IF_ERROR(Parse(request));
    done(service::StatesOf(state_.models, request.model()));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(service::Change change,
                   ReadChange(context_.method(),
                              [&](google::protobuf::Message& request) { return Parse(request); }));
  state_.admin->Submit(std::move(change), client_, done);
  return absl::OkStatus();
}

void GrpcCall::OnDelta(absl::StatusOr<service::GenerateDelta> delta) {
  const std::scoped_lock lock(mutex_);
  if (finished_ || !failure_.ok()) return;
  // For a schema's keyword, UNIMPLEMENTED would read as if the method were missing.
  if (absl::IsUnimplemented(delta.status())) {
    return FailLocked(DetailsOf(delta.status()).ToStatus(absl::StatusCode::kInvalidArgument));
  }
  if (!delta.ok()) return FailLocked(delta.status());
  unsent_bytes_ += delta->Bytes();
  if (unsent_bytes_ > limits_.max_unsent_bytes) {
    return FailLocked(absl::ResourceExhaustedError(
        Cat("the reply holds more than ", limits_.max_unsent_bytes, " bytes that are not sent; ",
            client_.streams ? "read the stream faster" : "use GenerateStream")));
  }
  unsent_.Append(*std::move(delta));
  FlushLocked();
}

void GrpcCall::OnWriteDone(bool ok) {
  const std::scoped_lock lock(mutex_);
  writing_ = false;
  waiting_since_.reset();
  sending_.Clear();
  held_reply_.reset();
  ok ? FlushLocked() : FailLocked(WhyClientLeft());
}

void GrpcCall::FlushLocked() {
  if (writing_ || finished_) return;
  if (!failure_.ok()) {
    EndLocked(failure_);
    Finish(ToGrpc(failure_));
  } else if (unsent_.summary || (client_.streams && !unsent_.choices.empty())) {
    const service::GenerateDelta delta = std::exchange(unsent_, {});
    unsent_bytes_ = 0;
    const absl::Status status = CatchOutOfMemory(
        [&] { return SendLocked(ToProto(delta, *choice_), delta.summary.has_value()); });
    if (!status.ok()) FailLocked(status);
  }
}

void GrpcCall::EndLocked(const absl::Status& status) {
  finished_ = true;
  // As a header it would commit the client to this attempt, and its retry policy would not apply.
  context_.AddTrailingMetadata("x-request-id", client_.request_id);
  if (absl::IsResourceExhausted(status)) {
    // A negative time tells gRPC's clients not to try again.
    const int64_t wait =
        IsBusy(status) ? std::chrono::milliseconds(DetailsOf(status).retry_after).count() : -1;
    context_.AddTrailingMetadata("grpc-retry-pushback-ms", Cat(wait));
  }
  state_.on_outcome({"grpc", context_.method(), client_.request_id,
                     absl::StatusCodeToString(status.code()), /*failed=*/!status.ok()});
}

absl::Status GrpcCall::SendLocked(const MessageLite& message, bool last) {
  const auto size = static_cast<int64_t>(message.ByteSizeLong());
  if (size > kFreeReplyBytes) {
    ASSIGN_OR_RETURN(held_reply_,
                     state_.models.attention().HoldReply(size, service::TenantIdOf(client_)));
  }
  // The bytes are ours and not gRPC's, so that they are counted and can be refused.
  auto bytes = std::make_unique<std::string>(message.SerializeAsString());
  const MustAllocate must_allocate;
  char* const data = bytes->data();
  const auto destroy = [](void* owner) { delete static_cast<std::string*>(owner); };
  const grpc::Slice slice(data, size, destroy, bytes.release());
  sending_ = grpc::ByteBuffer(&slice, 1);
  waiting_since_ = engine::Clock::now();
  if (last) {
    EndLocked(absl::OkStatus());
    StartWriteAndFinish(&sending_, grpc::WriteOptions(), grpc::Status::OK);
  } else {
    writing_ = true;
    StartWrite(&sending_);
  }
  return absl::OkStatus();
}

void GrpcCall::Reply(const MessageLite& reply) {
  const std::scoped_lock lock(mutex_);
  if (finished_) return;
  const absl::Status status = CatchOutOfMemory([&] { return SendLocked(reply, /*last=*/true); });
  if (!status.ok()) FailLocked(status);
}

void GrpcCall::CancelWorkLocked() {
  *cancelled_ = true;
  const bool left = absl::IsCancelled(failure_) || absl::IsDeadlineExceeded(failure_);
  if (service::Service* service = service_; service != nullptr) {
    service->Cancel(id_, left ? service::Ending::kAbandoned : service::Ending::kFailed);
  }
}

void GrpcCall::Fail(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  FailLocked(status);
}

void GrpcCall::FailLocked(const absl::Status& status) {
  const MustAllocate must_allocate;
  failure_.Update(status);
  unsent_ = {};
  CancelWorkLocked();
  FlushLocked();
}

absl::Status GrpcCall::WhyClientLeft() const {
  return client_.HasExpired() ? absl::DeadlineExceededError("") : absl::CancelledError();
}

void GrpcCall::OnCancel() { Fail(WhyClientLeft()); }

void GrpcCall::CheckTimeout() {
  const std::scoped_lock lock(mutex_);
  if (done_ || !waiting_since_ || engine::Clock::now() - *waiting_since_ < limits_.client_timeout)
    return;
  waiting_since_.reset();
  // A status cannot overtake a message that the client has not taken, so a stuck write is reset.
  if (writing_ || finished_) return context_.TryCancel();
  FailLocked(absl::DeadlineExceededError("the request did not arrive in time"));
}

void GrpcCall::OnDone() {
  const std::shared_ptr<GrpcCall> self = std::move(self_);
  const std::scoped_lock lock(mutex_);
  done_ = true;
}

}  // namespace sardine::rpc
