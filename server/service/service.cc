#include "server/service/service.h"

#include <algorithm>

#include "base/busy.h"
#include "base/error_details.h"
#include "base/out_of_memory.h"
#include "server/tools/learn_syntax.h"

namespace sardine::service {
namespace {

// So that one long text or slow mask does not hold up its tenant's other requests, nor one tenant
// the others.
constexpr int kWorkers = 4;
constexpr int kWorkersPerTenant = 2;
// A tenant's inputs of more than this are tokenized one at a time.
constexpr int64_t kLargeInputBytes = 64 << 10;
// What a call counts for beyond its input, so that the limit on bytes bounds their number too.
constexpr int64_t kCallBytes = 16 << 10;

Ending EndingOf(const absl::Status& status) {
  if (IsBusy(status)) return Ending::kRefused;
  return absl::IsDeadlineExceeded(status) ? Ending::kExpired : Ending::kFailed;
}

}  // namespace

class Service::OpenCall final : public Call {
 public:
  OpenCall(Service& service, std::unique_ptr<Job> job, ClientInfo client)
      : service_(service),
        job_(std::move(job)),
        client_(std::move(client)),
        tenant_(TenantIdOf(client_)) {}

  const JobContext& context() const override { return service_.context_; }
  engine::Clock::time_point arrived() const override { return client_.arrived; }
  uint64_t tenant() const override { return tenant_; }
  uint64_t cache_scope() const override { return cache_scope_; }
  std::shared_ptr<const engine::Variant> variant() const override {
    engine::LiveWeights* weights = service_.model_.weights;
    return weights == nullptr ? nullptr : weights->Current("").value_or(nullptr);
  }
  const std::atomic<bool>& ended() const override { return ended_; }

  absl::Status Submit(std::vector<engine::EngineRequest> parts, int64_t held_bytes) override {
    return service_.Submit(*this, std::move(parts), held_bytes);
  }

  absl::Status RunInBackground(int64_t bytes, std::function<absl::Status()> work) override {
    const auto self = std::static_pointer_cast<OpenCall>(shared_from_this());
    const MustAllocate must_allocate;
    const std::scoped_lock lock(service_.mutex_);
    RETURN_IF_ERROR(service_.CheckRoomLocked(*this, bytes));
    service_.EnqueueLocked(service_.background_, self, bytes, std::move(work));
    return absl::OkStatus();
  }

  void Post(engine::Event event) override {
    event.request = id_;
    service_.delivery_.Post([&service = service_, event = std::move(event)]() mutable {
      service.Deliver(std::move(event));
    });
  }

  void CancelChoice(int32_t part, int32_t choice) override {
    service_.engine_.CancelChoice({id_, part, choice});
  }

  void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) override {
    service_.engine_.ClearPrefixCache(std::move(done), tenant);
  }

  bool EndSequence() override { return service_.EndSequence(*this); }
  bool End() override { return service_.Close(id_, Ending::kCompleted); }

  bool Complete(const GenerateSummary& summary) override {
    if (!End()) return false;
    context().observer.OnComplete(demand_.job, client_.request_id, summary);
    return true;
  }

 private:
  friend class Service;

  // A job that has ended its call may still run out of memory for the reply.
  void Fail(const absl::Status& status) {
    if (service_.Close(id_, EndingOf(status)) || completed_.exchange(false)) job_->Fail(status);
  }

  // The observer hears only of calls that have work for the model.
  void ReportArrival() {
    waiting_ = !demand_.job.empty();
    if (waiting_) context().observer.OnArrive(client_.key_name);
  }

  void ReportWaitOver(engine::Clock::time_point now, bool queued) {
    if (!waiting_.exchange(false)) return;
    const std::chrono::duration<double> waited = now - client_.arrived;
    context().observer.OnWaitOver(client_.key_name, waited.count(), queued);
  }

  void ReportEnd(Ending ending) {
    if (demand_.job.empty()) return;
    const bool turned_away = ending == Ending::kRefused || ending == Ending::kFailed;
    ReportWaitOver(engine::Clock::now(), /*queued=*/timed_out_ || !turned_away);
    if (ending == Ending::kAbandoned && flowing_) ending = Ending::kInterrupted;
    context().observer.OnEnd(client_.key_name, ending);
  }

  Service& service_;
  const std::unique_ptr<Job> job_;
  const ClientInfo client_;
  const uint64_t tenant_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> completed_ = false;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> timed_out_ = false;  // In the queue.
  std::atomic<bool> flowing_ = false;    // Whether its client has been streamed a token.

  // These three are constant once it is admitted.
  engine::RequestId id_ = 0;
  Demand demand_;
  uint64_t cache_scope_ = 0;

  // These four are guarded by the service's mutex.
  int32_t sequences_ = 0;   // The choices or inputs that have not ended.
  int32_t places_ = 0;      // That it still takes in the queue.
  int64_t bytes_ = 0;       // All that it counts for.
  int64_t held_bytes_ = 0;  // The part that it counts for from Submit until it ends.
};

Service::Service(ServedModel model, ServiceOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      syntax_(tools::LearnSyntax(model_.chat, model_.tokenizer, model_.info.generation.eos_ids)),
      grammars_(model_.tokenizer, model_.engine.vocabulary, model_.info.generation.eos_ids, {},
                syntax_.MarkerTokens()),
      context_{model_, syntax_, grammars_, *options_.observer},
      places_(model_.engine.scheduler.max_sequences + options_.max_queue),
      input_bytes_(options_.max_input_bytes),
      workers_({kWorkers, kWorkersPerTenant}),
      background_({.threads = 2, .others_busy = [this] { return engine_.Stats().running > 0; }}),
      maskers_({kWorkers, kWorkersPerTenant}),
      engine_(model_.engine, model_.forward, [this](std::vector<engine::Event> events) {
        delivery_.Post([this, events = std::move(events)]() mutable {
          for (engine::Event& event : events) Deliver(std::move(event));
        });
      }) {}

Service::~Service() {
  workers_.Stop();
  background_.Stop();
  maskers_.Stop();
  delivery_.Stop();
}

// What an idle server would refuse too is not worth sending again.
absl::Status Service::CheckRoomLocked(const OpenCall& call, int64_t bytes) const {
  if (call.bytes_ + bytes > input_bytes_.limit()) {
    return Exhausted("the request would take ", call.bytes_ + bytes,
                     " bytes of memory, and the limit is ", input_bytes_.limit(), " bytes");
  }
  if (input_bytes_.Allows(call.tenant_, bytes)) return absl::OkStatus();
  return Busy("the queue is full: the work that waits is limited to ", input_bytes_.limit(),
              " bytes");
}

void Service::HoldLocked(OpenCall& call, int64_t bytes) {
  call.bytes_ += bytes;
  input_bytes_.Add(call.tenant_, bytes);
}

engine::RequestId Service::Open(std::unique_ptr<Job> job, ClientInfo client) {
  const MustAllocate must_allocate;
  const auto call = std::make_shared<OpenCall>(*this, std::move(job), std::move(client));
  if (const absl::Status admitted = Admit(call); !admitted.ok()) {
    call->ReportEnd(EndingOf(admitted));
    call->job_->Fail(admitted);
  }
  return call->id_;
}

absl::Status Service::Admit(const std::shared_ptr<OpenCall>& call) {
  ASSIGN_OR_RETURN(call->demand_, CatchOutOfMemory([&] { return call->job_->Check(model_.info); }));
  const Demand& demand = call->demand_;
  call->ReportArrival();
  ASSIGN_OR_RETURN(call->cache_scope_, CacheScopeOf(call->client_));
  RETURN_IF_ERROR(Progress());  // Nothing would start it, time it out or free it.

  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  // No more of its sequences than this run at once.
  const int32_t places = std::min(demand.places, model_.engine.scheduler.max_sequences);
  const int64_t bytes = demand.input_bytes + kCallBytes;
  RETURN_IF_ERROR(CheckRoomLocked(*call, bytes));
  if (places > 0 && !places_.Allows(call->tenant_, places)) {
    return Busy("the queue is full: max-seqs plus max-queue allow ", places_.limit(), " sequences");
  }
  sequences_ += call->sequences_ = demand.sequences;
  places_.Add(call->tenant_, call->places_ = places);
  call->id_ = ++last_id_;
  calls_[call->id_] = call;
  EnqueueLocked(workers_, call, bytes, [&open = *call] { return open.job_->Start(open); });
  return absl::OkStatus();
}

void Service::EnqueueLocked(WorkQueue& queue, std::shared_ptr<OpenCall> call, int64_t bytes,
                            std::function<absl::Status()> work) {
  HoldLocked(*call, bytes);
  const TaskOwner owner = {call->tenant_, bytes > kLargeInputBytes ? 0 : call->id_};
  auto task = [this, call = std::move(call), bytes, work = std::move(work)] {
    const absl::Status status = call->ended_ ? absl::OkStatus() : CatchOutOfMemory(work);
    if (!status.ok()) call->Fail(status);
    const std::scoped_lock lock(mutex_);
    HoldLocked(*call, -bytes);
  };
  queue.Post(std::move(task), owner);
}

absl::Status Service::Submit(OpenCall& call, std::vector<engine::EngineRequest> parts,
                             int64_t held_bytes) {
  const ClientInfo& client = call.client_;
  const auto on_start = [weak = call.weak_from_this()](engine::Clock::time_point now) {
    if (const auto open = std::static_pointer_cast<OpenCall>(weak.lock())) {
      open->ReportWaitOver(now, /*queued=*/true);
    }
  };
  const auto offload = [this, owner = TaskOwner{call.tenant_, call.id_}](
                           std::function<void()> work) { maskers_.Post(std::move(work), owner); };
  engine::Sender sender = {.tenant = call.tenant_,
                           .cache_scope = call.cache_scope_,
                           .arrived = client.arrived,
                           .deadline = client.deadline,
                           .streams = client.streams,
                           .on_start = on_start,
                           .offload = offload};
  if (options_.queue_timeout.count() > 0) sender.start_by = client.arrived + options_.queue_timeout;
  const MustAllocate must_allocate;
  // Under the lock, so that the engine never hears of the cancellation before the request.
  const std::scoped_lock lock(mutex_);
  if (call.ended_) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRoomLocked(call, held_bytes));
  HoldLocked(call, call.held_bytes_ = held_bytes);
  engine_.Submit(call.id_, std::move(parts), std::move(sender));
  return absl::OkStatus();
}

void Service::Deliver(engine::Event event) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(event.request);
  if (found == calls_.end()) return;
  const std::shared_ptr<OpenCall> call = found->second;
  lock.unlock();
  if (event.overdue) {
    call->timed_out_ = true;
    event.status = Busy("the request waited in the queue for longer than queue-timeout, ",
                        std::chrono::duration<double>(options_.queue_timeout).count(), " s");
  }
  // A step that finds no memory says nothing of the size of any one request.
  if (absl::IsResourceExhausted(event.status)) {
    event.status = WithKind(ErrorKind::kBusy, event.status);
  }
  if (!event.status.ok()) return call->Fail(event.status);
  const int64_t new_tokens = event.sampled.token != kernels::kNoToken ? 1 : 0;
  if (new_tokens > 0 && call->client_.streams) call->flowing_ = true;
  if (event.prompt_tokens + new_tokens > 0) {
    options_.observer->OnWork(call->client_.key_name, event.prompt_tokens, new_tokens);
  }
  const absl::Status taken = CatchOutOfMemory([&] {
    call->job_->OnEvent(*call, std::move(event));
    return absl::OkStatus();
  });
  if (!taken.ok()) call->Fail(taken);
}

bool Service::EndSequence(OpenCall& call) {
  const MustAllocate must_allocate;
  const std::scoped_lock lock(mutex_);
  if (call.ended_) return false;
  --call.sequences_;
  --sequences_;
  if (call.places_ > call.sequences_) {
    --call.places_;
    places_.Add(call.tenant_, -1);
  }
  return true;
}

bool Service::Close(engine::RequestId id, Ending ending) {
  const MustAllocate must_allocate;
  std::shared_ptr<OpenCall> call;  // Its job is destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return false;
  call = std::move(found->second);
  calls_.erase(found);
  call->ended_ = true;
  call->completed_ = ending == Ending::kCompleted;
  if (ending == Ending::kAbandoned && call->client_.HasExpired()) ending = Ending::kExpired;
  if (call->sequences_ > 0) {
    engine_.Cancel(id, ending == Ending::kAbandoned ? admission::Ending::kClientLeft
                                                    : admission::Ending::kFailed);
  }
  call->ReportEnd(ending);
  sequences_ -= call->sequences_;
  places_.Add(call->tenant_, -call->places_);
  HoldLocked(*call, -call->held_bytes_);
  if (calls_.empty()) idle_.notify_all();
  return true;
}

Load Service::GetLoad() const {
  Load load = {
      .capacity = places_.limit(), .scheduler = engine_.Stats(), .masks = model_.plans.Stats()};
  const std::scoped_lock lock(mutex_);
  load.waiting = std::max<int64_t>(0, sequences_ - load.scheduler.running);
  return load;
}

absl::Status Service::Progress() const {
  if (engine_.DeviceLost()) return absl::UnavailableError("the GPU is lost");
  if (engine_.StepAge() <= options_.step_timeout) return absl::OkStatus();
  return absl::UnavailableError("a step is taking longer than step-timeout");
}

void Service::StopAccepting() {
  const std::scoped_lock lock(mutex_);
  accepting_ = false;
}

bool Service::Drain(engine::Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [&] { return calls_.empty(); });
}

}  // namespace sardine::service
