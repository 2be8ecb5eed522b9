#include "server/service/attention_service.h"

#include "base/busy.h"
#include "base/counted_heap.h"

namespace sardine::service {

AttentionService::~AttentionService() {
  const std::scoped_lock lock(mutex_);
  for (const Cancelled& cancelled : calls_) *cancelled = true;
}

absl::Status AttentionService::Post(Kind kind, int64_t bytes, const Cancelled& cancelled, Work work,
                                    uint64_t tenant) {
  const MustAllocate must_allocate;
  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  if (!places_.Allows(tenant, 1) || !bytes_.Allows(tenant, bytes)) {
    return Busy("the attention queue is full: it holds ", kMaxCalls, " calls or ", kMaxBytes,
                " bytes");
  }
  places_.Add(tenant, 1);
  bytes_.Add(tenant, bytes);
  const auto call = calls_.insert(calls_.end(), cancelled);
  WorkQueue& queue = kind == Kind::kAttend ? attends_ : explains_;
  auto task = [this, kind, bytes, tenant, call, work = std::move(work)] {
    if (!**call) Run(kind, work, **call);
    const std::scoped_lock done(mutex_);
    places_.Add(tenant, -1);
    bytes_.Add(tenant, -bytes);
    calls_.erase(call);
    idle_.notify_all();
  };
  queue.Post(std::move(task), {tenant});
  return absl::OkStatus();
}

absl::StatusOr<AttentionService::Held> AttentionService::HoldReply(int64_t bytes, uint64_t tenant) {
  if (bytes > kMaxBytes) {
    return Exhausted("the reply has ", bytes, " bytes, and the limit is ", kMaxBytes);
  }
  const MustAllocate must_allocate;
  const std::scoped_lock lock(replies_->mutex);
  if (!replies_->bytes.Allows(tenant, bytes)) {
    return Busy("replies that clients have not read are at their limit of ", kMaxBytes, " bytes");
  }
  replies_->bytes.Add(tenant, bytes);
  return Held(nullptr, [replies = replies_, bytes, tenant](void*) {
    const std::scoped_lock released(replies->mutex);
    replies->bytes.Add(tenant, -bytes);
  });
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
