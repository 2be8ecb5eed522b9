#include "server/service/open_call.h"

#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "base/busy.h"
#include "base/counted_heap.h"

namespace sardine::service {

class Service::OpenCall::CallWaiter final : public Waiter {
 public:
  CallWaiter(std::shared_ptr<Link> link, engine::RequestId id) : link_(std::move(link)), id_(id) {}

  bool GivenUp() override {
    bool wanted = false;
    WithCall([&](const std::shared_ptr<OpenCall>& call) {
      wanted = begun_ || engine::Clock::now() < call->StartBy();
      if (!wanted) call->Post({.overdue = true});
    });
    return !wanted;
  }

  void Begin() override {
    WithCall([&](const auto& /*call*/) { begun_ = begun_.value_or(engine::Clock::now()); });
  }

  void Resume() override {
    WithCall([&](const std::shared_ptr<OpenCall>& call) {
      Service& service = call->service_;
      if (begun_) call->served_ += engine::Clock::now() - *begun_;
      const int64_t bytes = std::exchange(call->waiting_bytes_, 0);
      service.HoldLocked(*call, -bytes);
      service.EnqueueLocked(service.workers_, call, bytes, std::exchange(call->then_, nullptr));
    });
  }

 private:
  // Unless the call has ended.
  void WithCall(absl::FunctionRef<void(const std::shared_ptr<OpenCall>&)> use) {
    const MustAllocate must_allocate;
    const std::scoped_lock linked(link_->mutex);
    if (link_->service == nullptr) return;
    Service& service = *link_->service;
    const std::scoped_lock lock(service.mutex_);
    if (const auto found = service.calls_.find(id_); found != service.calls_.end()) {
      use(found->second);
    }
  }

  const std::shared_ptr<Link> link_;
  const engine::RequestId id_;
  std::optional<engine::Clock::time_point> begun_;  // Guarded by the link's mutex.
};

Service::OpenCall::OpenCall(Service& service, std::unique_ptr<Job> job, ClientInfo client,
                            std::shared_ptr<ModelChoice> choice)
    : service_(service),
      job_(std::move(job)),
      client_(std::move(client)),
      choice_(std::move(choice)),
      tenant_(TenantIdOf(client_)) {}

Ending Service::OpenCall::EndingOf(const absl::Status& status) {
  if (IsBusy(status)) return Ending::kRefused;
  return absl::IsDeadlineExceeded(status) ? Ending::kExpired : Ending::kFailed;
}

std::shared_ptr<const engine::Variant> Service::OpenCall::variant() const {
  const std::scoped_lock lock(service_.mutex_);
  return variant_;
}

engine::Clock::time_point Service::OpenCall::StartBy() const {
  const engine::Clock::duration timeout = service_.options_.queue_timeout;
  return timeout.count() > 0 ? client_.arrived + served_ + timeout
                             : engine::Clock::time_point::max();
}

absl::Status Service::OpenCall::Start() {
  if (choice_ != nullptr) {
    const VariantGate::Held held = variant();
    choice_->Bind(held != nullptr ? held->fingerprint : choice_->fingerprint());
  }
  return job_->Start(*this);
}

absl::Status Service::OpenCall::Submit(std::vector<engine::EngineRequest> parts,
                                       int64_t held_bytes) {
  return service_.Submit(*this, std::move(parts), held_bytes);
}

absl::Status Service::OpenCall::RunInBackground(int64_t bytes, std::function<absl::Status()> work) {
  const auto self = std::static_pointer_cast<OpenCall>(shared_from_this());
  const MustAllocate must_allocate;
  const std::scoped_lock lock(service_.mutex_);
  RETURN_IF_ERROR(service_.CheckRoomLocked(*this, bytes));
  service_.EnqueueLocked(service_.background_, self, bytes, std::move(work));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Waiter>> Service::OpenCall::Wait(
    int64_t bytes, std::function<absl::Status()> then) {
  const MustAllocate must_allocate;
  const std::scoped_lock lock(service_.mutex_);
  if (ended_) return absl::CancelledError();
  RETURN_IF_ERROR(service_.CheckRoomLocked(*this, bytes));
  service_.HoldLocked(*this, waiting_bytes_ = bytes);
  then_ = std::move(then);
  return std::make_shared<CallWaiter>(service_.link_, id_);
}

void Service::OpenCall::Post(engine::Event event) {
  event.request = id_;
  service_.delivery_.Post([&service = service_, event = std::move(event)]() mutable {
    service.Deliver(std::move(event));
  });
}

void Service::OpenCall::CancelChoice(int32_t part, int32_t choice) {
  service_.engine_.CancelChoice({id_, part, choice});
}

void Service::OpenCall::ClearPrefixCache(std::function<void()> done,
                                         std::optional<uint64_t> tenant) {
  service_.engine_.ClearPrefixCache(std::move(done), tenant);
}

bool Service::OpenCall::Complete(const GenerateSummary& summary) {
  if (!End()) return false;
  context().observer.OnComplete(demand_.job, client_.request_id, summary);
  return true;
}

// A job that has ended its call may still run out of memory for the reply.
void Service::OpenCall::Fail(const absl::Status& status) {
  if (service_.Close(id_, EndingOf(status)) || completed_.exchange(false)) job_->Fail(status);
}

// The observer hears only of calls that have work for the model.
void Service::OpenCall::ReportArrival() {
  waiting_ = !demand_.job.empty();
  if (waiting_) context().observer.OnArrive(client_.key_name);
}

void Service::OpenCall::ReportWaitOver(engine::Clock::time_point now, bool queued) {
  if (!waiting_.exchange(false)) return;
  const std::chrono::duration<double> waited = now - client_.arrived;
  context().observer.OnWaitOver(client_.key_name, waited.count(), queued);
}

void Service::OpenCall::ReportEnd(Ending ending) {
  if (demand_.job.empty()) return;
  const bool turned_away = ending == Ending::kRefused || ending == Ending::kFailed;
  ReportWaitOver(engine::Clock::now(), /*queued=*/timed_out_ || !turned_away);
  if (ending == Ending::kAbandoned && flowing_) ending = Ending::kInterrupted;
  context().observer.OnEnd(client_.key_name, ending);
}

}  // namespace sardine::service
