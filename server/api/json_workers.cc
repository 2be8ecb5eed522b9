#include "server/api/json_workers.h"

#include "base/out_of_memory.h"
#include "server/api/errors.h"

namespace sardine::api {

void JsonWorkers::Post(const service::ClientInfo& client,
                       std::shared_ptr<http::Responder> responder, int64_t bytes,
                       std::function<void()> task) {
  constexpr int64_t kSmallBytes = 256 << 10;
  const TaskOwner owner = {service::TenantIdOf(client)};
  auto guarded = [responder = std::move(responder), task = std::move(task)] {
    const absl::Status status = CatchOutOfMemory(task);
    if (!status.ok()) responder->Fail(ToHttpError(status));
  };
  const std::scoped_lock lock(mutex_);
  if (small_ != nullptr) (bytes <= kSmallBytes ? small_ : large_)->Post(std::move(guarded), owner);
}

void JsonWorkers::Stop() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<WorkQueue> small = std::move(small_);
  const std::unique_ptr<WorkQueue> large = std::move(large_);
  lock.unlock();  // A running task may post another.
}

}  // namespace sardine::api
