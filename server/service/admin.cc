#include "server/service/admin.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/busy.h"
#include "base/counted_heap.h"
#include "server/service/apply_change.h"
#include "server/service/service.h"

namespace sardine::service {
namespace {

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

std::vector<ModelState> ReadStates(const std::vector<Service*>& services) {
  std::vector<ModelState> states;
  states.reserve(services.size());
  for (Service* service : services) {
    states.push_back({service->model().name, service->model().Status(), service->gate().asleep(),
                      service->gate().paused()});
  }
  return states;
}

absl::StatusOr<std::vector<Service*>> ServicesNamed(const ModelRegistry& models,
                                                    std::string_view name) {
  ASSIGN_OR_RETURN(const std::shared_ptr<ModelChoice> choice, models.Choose(name));
  if (name.empty()) return std::vector<Service*>(models.all().begin(), models.all().end());
  return std::vector{&choice->service()};
}

}  // namespace

absl::StatusOr<std::vector<ModelState>> StatesOf(const ModelRegistry& models,
                                                 std::string_view name) {
  ASSIGN_OR_RETURN(const std::vector<Service*> services, ServicesNamed(models, name));
  return ReadStates(services);
}

Admin::Admin(const ModelRegistry& models, Report report)
    : models_(models), report_(std::move(report)), thread_([this] { Work(); }) {}

Admin::~Admin() {
  StopAccepting();
  thread_.join();
}

void Admin::Submit(Change change, const ClientInfo& client,
                   Callback<std::vector<ModelState>> done) {
  const MustAllocate must_allocate;
  std::vector<Service*> aborts;
  if (AbortsRequests(change.action)) aborts = ServicesNamed(models_, change.model).value_or(aborts);
  std::unique_lock lock(mutex_);
  if (accepting_ && waiting_.size() < kMaxWaiting) {
    waiting_.push_back({std::move(change), client.key_name, std::move(done), aborts});
    changed_.notify_one();
    lock.unlock();
    for (Service* service : aborts) {
      if (service->gate().shut()) service->AbortRunning();
    }
    return;
  }
  const absl::Status refusal =
      accepting_ ? Busy(kMaxWaiting, " changes are waiting already") : ShuttingDown();
  lock.unlock();
  done(refusal);
}

void Admin::StopAccepting() {
  std::unique_lock lock(mutex_);
  accepting_ = false;
  const std::deque<Pending> dropped = std::exchange(waiting_, {});
  changed_.notify_one();
  lock.unlock();
  for (const Pending& pending : dropped) pending.done(ShuttingDown());
}

bool Admin::AbortIsQueued(const Service* service) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(waiting_, [&](const Pending& pending) {
    return std::ranges::count(pending.aborts, service) > 0;
  });
}

void Admin::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !accepting_ || !waiting_.empty(); });
    if (!accepting_) return;
    const Pending pending = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();

    const engine::Clock::time_point start = engine::Clock::now();
    absl::StatusOr<std::vector<ModelState>> states = Make(pending.change);
    const std::chrono::duration<double> took = engine::Clock::now() - start;
    const std::string& model = pending.change.model;
    report_(states.ok(), Cat("admin ", pending.key_name, ": ", Describe(pending.change.action),
                             model.empty() ? "" : Cat(", for model ", Quote(model)),
                             states.ok() ? absl::StrFormat(": done in %.2f s", took.count())
                                         : Cat(": failed: ", states.status().message())));
    pending.done(std::move(states));
  }
}

absl::StatusOr<std::vector<Service*>> Admin::TargetsOf(const Change& change) const {
  const Change::Action& action = change.action;
  const auto* load = std::get_if<LoadAdapter>(&action);
  const auto* unload = std::get_if<UnloadAdapter>(&action);
  if (load == nullptr && unload == nullptr && !std::holds_alternative<ReplaceWeights>(action)) {
    return ServicesNamed(models_, change.model);
  }
  const std::string name = load != nullptr ? load->name : unload != nullptr ? unload->name : "";
  const std::shared_ptr<ModelChoice> holder =
      name.empty() ? nullptr : models_.Choose(name).value_or(nullptr);
  const bool is_adapter = holder != nullptr && !holder->adapter().empty();
  ASSIGN_OR_RETURN(
      const std::shared_ptr<ModelChoice> target,
      change.model.empty() && is_adapter ? holder : models_.Choose(change.model, "generate"));
  if (load != nullptr && holder != nullptr &&
      (!is_adapter || &holder->service() != &target->service())) {
    return ErrorDetails::Of(Field("name"), " ", Quote(name), " is taken by ",
                            is_adapter ? "an adapter of another model" : "a model")
        .ToStatus(absl::StatusCode::kAlreadyExists);
  }
  return std::vector{&target->service()};
}

absl::StatusOr<std::vector<ModelState>> Admin::Make(const Change& change) const {
  ASSIGN_OR_RETURN(const std::vector<Service*> services, TargetsOf(change));
  for (Service* service : services) {
    const auto on_drain = [&] {
      report_(true, Cat("two copies of ", Quote(service->model().name),
                        " do not fit: draining, to load in place"));
    };
    absl::Status status =
        ApplyChange(change.action, *service, {on_drain, [&] { return AbortIsQueued(service); }});
    if (status.ok()) continue;
    if (services.size() == 1) return status;
    return Prepend(ErrorDetails::Of("model ", Quote(service->model().name), ": "), status);
  }
  return ReadStates(services);
}

}  // namespace sardine::service
