#include "server/http/job.h"

namespace sardine::http {

void JsonWorkers::Post(int64_t bytes, std::function<void()> task) {
  constexpr int64_t kSmallBytes = 256 << 10;
  const std::scoped_lock lock(mutex_);
  if (small_ != nullptr) (bytes <= kSmallBytes ? small_ : large_)->Post(std::move(task));
}

void JsonWorkers::Stop() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<WorkQueue> small = std::move(small_);
  const std::unique_ptr<WorkQueue> large = std::move(large_);
  lock.unlock();  // A running task may post another.
}

bool Job::Accept(Fields& fields) {
  const absl::Status status = fields.Finish();
  spelling.fields = fields.taken();
  if (status.ok()) return true;
  ApiError error = spelling.Explain(status);
  if (!fields.culprit().empty()) error.param = fields.culprit();
  responder->Fail(error);
  return false;
}

void Job::Await(engine::RequestId call) const {
  responder->OnAbandon([&service = service, call] { service.Cancel(call); });
}

}  // namespace sardine::http
