#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/generic/async_generic_service.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "server/grpc/call_limits.h"
#include "server/service/attention_service.h"
#include "server/service/server_state.h"
#include "server/service/service.h"

namespace sardine::rpc {

// Who the caller is, or why it is refused.
absl::StatusOr<service::ClientInfo> CheckKey(const grpc::ServerContextBase& context,
                                             const service::ServerState& state);

// One RPC that waits for the service, from the request's bytes to the last reply. It holds no
// thread.
//
// On the wire a unary call is a stream of one message, so one reactor serves them all. Reading
// the bytes ourselves also lets a malformed request get an error that says so.
class GrpcCall : public grpc::ServerGenericBidiReactor,
                 public std::enable_shared_from_this<GrpcCall> {
 public:
  GrpcCall(grpc::GenericCallbackServerContext& context, const service::ServerState& state,
           CallLimits limits)
      : context_(context), state_(state), limits_(limits) {}

  ~GrpcCall() override;

  // From here until gRPC is done with it, the call keeps itself alive.
  void Start();

  // Ends the call if it has waited too long for its client. Thread-safe.
  void CheckTimeout();

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  absl::Status Admit();
  absl::Status Dispatch();
  absl::Status Parse(google::protobuf::Message& request);
  // Parses a request, and finds its model.
  template <typename Message>
  absl::StatusOr<service::Service*> Route(Message& request, std::string_view job = "");
  absl::Status Generate(bool streaming);
  template <typename Message, typename JobType>
  absl::Status RunJob();
  absl::Status Tokenize();
  absl::Status Detokenize();
  absl::Status ClearCaches();
  absl::Status GetModelInfo();
  absl::Status GetLoad();
  absl::Status Administer();
  template <typename Request>
  absl::Status PostToAttention(service::AttentionService::Kind kind);
  template <typename T, typename Convert>
  service::Callback<T> ReplyWith(Convert convert);

  void OnDelta(absl::StatusOr<service::GenerateDelta> delta);
  void Reply(const google::protobuf::MessageLite& reply);
  absl::Status WhyClientLeft() const;
  void Fail(const absl::Status& status);

  // These need the lock.
  void CancelWorkLocked();
  void FlushLocked();
  // Just before gRPC is told to finish.
  void EndLocked(const absl::Status& status);
  // An error leaves it to the caller to fail the call.
  absl::Status SendLocked(const google::protobuf::MessageLite& message, bool last);
  void FailLocked(const absl::Status& status);

  grpc::GenericCallbackServerContext& context_;  // Gone after OnDone.
  const service::ServerState& state_;
  const CallLimits limits_;
  service::ClientInfo client_;                        // Start sets it.
  std::atomic<service::Service*> service_ = nullptr;  // The request's model, once that is known.
  std::shared_ptr<service::ModelChoice> choice_;      // Set just before that.
  std::shared_ptr<GrpcCall> self_;
  grpc::ByteBuffer received_;
  std::atomic<engine::RequestId> id_ = 0;
  const service::AttentionService::Cancelled cancelled_ =
      std::make_shared<std::atomic<bool>>(false);

  std::mutex mutex_;  // Guards the rest.
  grpc::ByteBuffer sending_;
  service::AttentionService::Held held_reply_;  // Its place among the unread replies.
  service::GenerateDelta unsent_;               // Deltas merge here while a write is under way.
  int64_t unsent_bytes_ = 0;
  absl::Status failure_;                                    // To end with, once the write is done.
  std::optional<engine::Clock::time_point> waiting_since_;  // For the client.
  bool writing_ = false;
  bool finished_ = false;
  bool done_ = false;
};

}  // namespace sardine::rpc
