#include "server/service/attention_service.h"

#include "server/service/busy.h"

namespace sardine::service {

AttentionService::~AttentionService() {
  const std::scoped_lock lock(mutex_);
  for (const Cancelled& cancelled : calls_) *cancelled = true;
}

absl::Status AttentionService::Post(Kind kind, int64_t bytes, const Cancelled& cancelled,
                                    Work work) {
  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  if (std::ssize(calls_) == kMaxCalls || bytes > kMaxBytes - bytes_) {
    return Busy("the attention queue is full: it holds ", kMaxCalls, " calls or ", kMaxBytes,
                " bytes");
  }
  bytes_ += bytes;
  const auto call = calls_.insert(calls_.end(), cancelled);
  WorkQueue& queue = kind == Kind::kAttend ? attends_ : explains_;
  queue.Post([this, kind, bytes, call, work = std::move(work)] {
    if (!**call) Run(kind, work, **call);
    const std::scoped_lock done(mutex_);
    bytes_ -= bytes;
    calls_.erase(call);
    idle_.notify_all();
  });
  return absl::OkStatus();
}

absl::StatusOr<AttentionService::Held> AttentionService::HoldReply(int64_t bytes) {
  Held held(nullptr, [total = reply_bytes_, bytes](void*) { *total -= bytes; });
  if (reply_bytes_->fetch_add(bytes) + bytes <= kMaxBytes) return held;
  return Busy("replies that clients have not read are at their limit of ", kMaxBytes, " bytes");
}

void AttentionService::Run(Kind kind, const Work& work, const std::atomic<bool>& cancelled) {
  if (kind == Kind::kAttend) cores_.SetAttending(true);
  work(*attention_, [&] {
    cores_.AwaitTurn(cancelled);
    return !cancelled;
  });
  if (kind == Kind::kAttend) cores_.SetAttending(false);
}

bool AttentionService::Drain(std::chrono::steady_clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [&] { return calls_.empty(); });
}

}  // namespace sardine::service
