#include "server/service/service.h"

#include <algorithm>
#include <future>

#include "base/busy.h"
#include "base/error_details.h"
#include "base/out_of_memory.h"
#include "engine/vision/encoder.h"
#include "server/service/open_call.h"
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

}  // namespace

Service::Service(ServedModel model, ServiceOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      syntax_(tools::LearnSyntax(model_.chat, model_.tokenizer, model_.info.generation.eos_ids)),
      grammars_(model_.tokenizer, model_.engine.vocabulary, model_.info.generation.eos_ids, {},
                syntax_.MarkerTokens()),
      fetcher_(model_.images),
      context_{model_, syntax_, grammars_, *options_.observer, fetcher_},
      link_(std::make_shared<Link>(this)),
      places_(model_.engine.scheduler.max_sequences + options_.max_queue),
      input_bytes_(options_.max_input_bytes),
      workers_({kWorkers, kWorkersPerTenant}),
      background_({.threads = 2, .others_busy = [this] { return engine_.Stats().running > 0; }}),
      maskers_({kWorkers, kWorkersPerTenant}),
      engine_(model_.engine, model_.steps,
              [this](std::vector<engine::Event> events) {
                delivery_.Post([this, events = std::move(events)]() mutable {
                  for (engine::Event& event : events) Deliver(std::move(event));
                });
              }),
      gate_(model_.weights, std::bind_front(&Service::Begin, this)) {}

Service::~Service() {
  {
    const std::scoped_lock lock(link_->mutex);
    link_->service = nullptr;
  }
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

engine::RequestId Service::Open(std::unique_ptr<Job> job, ClientInfo client,
                                std::shared_ptr<ModelChoice> choice) {
  const MustAllocate must_allocate;
  const auto call =
      std::make_shared<OpenCall>(*this, std::move(job), std::move(client), std::move(choice));
  if (const absl::Status admitted = Admit(call); !admitted.ok()) {
    call->ReportEnd(OpenCall::EndingOf(admitted));
    call->job_->Fail(admitted);
  } else if (call->demand_.job.empty()) {
    Begin(call->id_, gate_.Peek(call->adapter()));
  } else {
    gate_.Enter(call->id_, call->adapter(), std::min(call->client_.deadline, call->StartBy()));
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
  HoldLocked(*call, call->held_bytes_ = bytes);
  return absl::OkStatus();
}

absl::Status Service::QueueTimedOut() const {
  return Busy("the request waited in the queue for longer than queue-timeout, ",
              std::chrono::duration<double>(options_.queue_timeout).count(), " s");
}

void Service::Begin(engine::RequestId id, absl::StatusOr<VariantGate::Held> variant) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  const std::shared_ptr<OpenCall> call = found->second;
  if (!variant.ok()) {
    lock.unlock();
    return call->Fail(WhyNotBegun(*call, variant.status()));
  }
  call->begun_ = true;
  call->variant_ = *std::move(variant);
  const int64_t bytes = std::exchange(call->held_bytes_, 0);
  HoldLocked(*call, -bytes);
  EnqueueLocked(workers_, call, bytes, [&open = *call] { return open.Start(); });
}

absl::Status Service::WhyNotBegun(OpenCall& call, const absl::Status& refusal) const {
  if (absl::IsNotFound(refusal)) {
    return ErrorDetails::Of(Field("model"), " ", Quote(call.adapter()), " has been unloaded")
        .ToStatus(refusal.code());
  }
  if (!absl::IsDeadlineExceeded(refusal)) return refusal;
  call.timed_out_ = call.StartBy() < call.client_.deadline;
  return call.timed_out_ ? QueueTimedOut() : refusal;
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
  const MustAllocate must_allocate;
  // Under the lock, so that the engine never hears of the cancellation before the request.
  const std::scoped_lock lock(mutex_);
  if (call.ended_) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRoomLocked(call, held_bytes));
  HoldLocked(call, call.held_bytes_ = held_bytes);
  sender.start_by = call.StartBy();
  if (const VariantGate::Held& variant = call.variant_; variant != nullptr) {
    sender.variant = variant->conditioning;
    // So the gate counts the engine and its steps among the holders.
    sender.variant.weights = {variant, variant->conditioning.weights.get()};
  }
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
    event.status = QueueTimedOut();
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
  VariantGate::Held variant;       // So are these two.
  std::function<absl::Status()> then;
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return false;
  call = std::move(found->second);
  calls_.erase(found);
  call->ended_ = true;
  variant = std::move(call->variant_);
  then = std::exchange(call->then_, nullptr);
  if (!call->begun_) gate_.Leave(id);
  call->completed_ = ending == Ending::kCompleted;
  if (ending == Ending::kAbandoned && call->client_.HasExpired()) ending = Ending::kExpired;
  if (call->begun_ && call->sequences_ > 0) {
    engine_.Cancel(id, ending == Ending::kAbandoned ? admission::Ending::kClientLeft
                                                    : admission::Ending::kFailed);
  }
  call->ReportEnd(ending);
  sequences_ -= call->sequences_;
  places_.Add(call->tenant_, -call->places_);
  HoldLocked(*call, -call->held_bytes_ - call->waiting_bytes_);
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
  RETURN_IF_ERROR(engine_.DeviceLost());
  if (engine_.StepAge() <= options_.step_timeout) return absl::OkStatus();
  return absl::UnavailableError("a step is taking longer than step-timeout");
}

void Service::AbortRunning(bool outdated_only) {
  std::vector<std::shared_ptr<OpenCall>> running;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, call] : calls_) {
      if (call->begun_ && !call->demand_.job.empty()) running.push_back(call);
    }
  }
  const auto weights_of = [](const VariantGate::Held& variant) {
    return variant != nullptr ? variant->conditioning.weights.get() : nullptr;
  };
  const VariantGate::Held current = outdated_only ? gate_.Peek("") : nullptr;
  const absl::Status aborted = absl::UnavailableError("the server's operator aborted the request");
  for (const std::shared_ptr<OpenCall>& call : running) {
    if (outdated_only && weights_of(call->variant()) == weights_of(current)) continue;
    if (Close(call->id_, Ending::kFailed)) call->job_->Fail(aborted);
  }
}

void Service::ClearCaches() {
  const auto cleared = std::make_shared<std::promise<void>>();
  const std::future<void> done = cleared->get_future();
  engine_.ClearPrefixCache([cleared] { cleared->set_value(); });
  done.wait();
  if (model_.weights == nullptr) return;
  const auto variant = model_.weights->Current("");
  if (variant.ok() && (*variant)->pictures != nullptr) (*variant)->pictures->ClearCache();
}

void Service::StopAccepting() {
  {
    const std::scoped_lock lock(mutex_);
    accepting_ = false;
  }
  gate_.RefuseWhilePaused();
}

bool Service::Drain(engine::Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [&] { return calls_.empty(); });
}

}  // namespace sardine::service
