#include "server/service/service.h"

#include "base/error_details.h"
#include "server/service/busy.h"

namespace sardine::service {
namespace {

// Two, so that one long text or slow mask does not hold up every other request.
constexpr int kWorkers = 2;
// What a call counts for beyond its input, so that the limit on bytes bounds their number too.
constexpr int64_t kCallBytes = 16 << 10;

}  // namespace

class Service::OpenCall final : public Call {
 public:
  OpenCall(Service& service, std::unique_ptr<Job> job) : service_(service), job_(std::move(job)) {}

  const JobContext& context() const override { return service_.context_; }
  engine::Clock::time_point arrived() const override { return arrived_; }
  const std::atomic<bool>& ended() const override { return ended_; }

  absl::Status Submit(engine::EngineRequest request, int64_t held_bytes) override {
    return service_.Submit(*this, std::move(request), held_bytes);
  }

  absl::Status RunInBackground(int64_t bytes, std::function<absl::Status()> work) override {
    const auto self = std::static_pointer_cast<OpenCall>(shared_from_this());
    const std::scoped_lock lock(service_.mutex_);
    RETURN_IF_ERROR(service_.CheckRoomLocked(bytes));
    service_.EnqueueLocked(service_.background_, self, bytes, std::move(work));
    return absl::OkStatus();
  }

  void Post(engine::Event event) override {
    event.request = id_;
    service_.delivery_.Post([&service = service_, event = std::move(event)]() mutable {
      service.Deliver(std::move(event));
    });
  }

  void CancelChoice(int32_t choice) override { service_.engine_.CancelChoice(id_, choice); }

  void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) override {
    service_.engine_.ClearPrefixCache(std::move(done), tenant);
  }

  bool EndSequence() override { return service_.EndSequence(*this); }
  bool End() override { return service_.Close(id_); }

  bool Complete(const GenerateSummary& summary) override {
    if (!End()) return false;
    context().observer.OnComplete(demand_.job, demand_.client.request_id, summary);
    return true;
  }

 private:
  friend class Service;

  void Fail(const absl::Status& status) {
    if (End()) job_->Fail(status);
  }

  Service& service_;
  const std::unique_ptr<Job> job_;
  const engine::Clock::time_point arrived_ = engine::Clock::now();
  std::atomic<bool> ended_ = false;

  // These three are constant once it is admitted.
  engine::RequestId id_ = 0;
  Demand demand_;
  uint64_t cache_scope_ = 0;

  // These three are guarded by the service's mutex.
  int32_t sequences_ = 0;   // The choices or inputs that have not ended.
  int32_t places_ = 0;      // That it still takes in the queue.
  int64_t held_bytes_ = 0;  // That it counts for from Submit until it ends.
};

Service::Service(ServedModel model, ServiceOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      syntax_(tools::ChatSyntax::Of(model_.chat)),
      grammars_(model_.tokenizer, model_.engine.vocabulary, model_.info.generation.eos_ids),
      context_{model_, syntax_, grammars_, *options_.observer},
      workers_(kWorkers),
      background_(1, [this] { return engine_.Stats().running > 0; }),
      maskers_(kWorkers),
      delivery_(1),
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

int64_t Service::Capacity() const {
  return model_.engine.scheduler.max_sequences + options_.max_queue;
}

absl::Status Service::CheckRoomLocked(int64_t bytes) const {
  if (input_bytes_ + bytes <= options_.max_input_bytes) return absl::OkStatus();
  return Busy("the queue is full: the work that waits is limited to ", options_.max_input_bytes,
              " bytes");
}

engine::RequestId Service::Open(std::unique_ptr<Job> job) {
  const auto call = std::make_shared<OpenCall>(*this, std::move(job));
  if (const absl::Status admitted = Admit(call); !admitted.ok()) call->job_->Fail(admitted);
  return call->id_;
}

absl::Status Service::Admit(const std::shared_ptr<OpenCall>& call) {
  ASSIGN_OR_RETURN(call->demand_, call->job_->Check(model_.info));
  const Demand& demand = call->demand_;
  ASSIGN_OR_RETURN(call->cache_scope_, CacheScopeOf(demand.client));
  RETURN_IF_ERROR(Progress());  // Nothing would start it, time it out or free it.

  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  if (demand.places > Capacity()) {
    return InvalidField(Field("n"), " must be at most ", Capacity(),
                        ", which is max-seqs plus max-queue, not ", demand.places);
  }
  if (places_ + demand.places > Capacity()) {
    return Busy("the queue is full: max-seqs plus max-queue allow ", Capacity(), " sequences");
  }
  const int64_t bytes = demand.input_bytes + kCallBytes;
  RETURN_IF_ERROR(CheckRoomLocked(bytes));
  sequences_ += call->sequences_ = demand.sequences;
  places_ += call->places_ = demand.places;
  call->id_ = ++last_id_;
  calls_[call->id_] = call;
  EnqueueLocked(workers_, call, bytes, [&open = *call] { return open.job_->Start(open); });
  return absl::OkStatus();
}

void Service::EnqueueLocked(WorkQueue& queue, std::shared_ptr<OpenCall> call, int64_t bytes,
                            std::function<absl::Status()> work) {
  input_bytes_ += bytes;
  queue.Post([this, call = std::move(call), bytes, work = std::move(work)] {
    const absl::Status status = call->ended_ ? absl::OkStatus() : work();
    if (!status.ok()) call->Fail(status);
    const std::scoped_lock lock(mutex_);
    input_bytes_ -= bytes;
  });
}

absl::Status Service::Submit(OpenCall& call, engine::EngineRequest request, int64_t held_bytes) {
  request.cache_scope = call.cache_scope_;
  request.tenant = TenantIdOf(call.demand_.client);
  if (options_.queue_timeout.count() > 0) request.start_by = call.arrived_ + options_.queue_timeout;
  if (request.constraint != nullptr) {
    request.offload = [this](std::function<void()> work) { maskers_.Post(std::move(work)); };
  }
  // Under the lock, so that the engine never hears of the cancellation before the request.
  const std::scoped_lock lock(mutex_);
  if (call.ended_) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRoomLocked(held_bytes));
  call.held_bytes_ = held_bytes;
  input_bytes_ += held_bytes;
  engine_.Submit(call.id_, std::move(request));
  return absl::OkStatus();
}

void Service::Deliver(engine::Event event) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(event.request);
  if (found == calls_.end()) return;
  const std::shared_ptr<OpenCall> call = found->second;
  lock.unlock();
  if (absl::IsDeadlineExceeded(event.status)) {
    event.status = Busy("the request waited in the queue for longer than queue-timeout, ",
                        std::chrono::duration<double>(options_.queue_timeout).count(), " s");
  }
  if (!event.status.ok()) return call->Fail(event.status);
  call->job_->OnEvent(*call, std::move(event));
}

bool Service::EndSequence(OpenCall& call) {
  const std::scoped_lock lock(mutex_);
  if (call.ended_) return false;
  --call.sequences_;
  --sequences_;
  if (call.places_ > call.sequences_) {
    --call.places_;
    --places_;
  }
  return true;
}

bool Service::Close(engine::RequestId id) {
  std::shared_ptr<OpenCall> call;  // Its job is destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return false;
  call = std::move(found->second);
  calls_.erase(found);
  call->ended_ = true;
  if (call->sequences_ > 0) engine_.Cancel(id);
  sequences_ -= call->sequences_;
  places_ -= call->places_;
  input_bytes_ -= call->held_bytes_;
  if (calls_.empty()) idle_.notify_all();
  return true;
}

void Service::Cancel(engine::RequestId id) { Close(id); }

Load Service::GetLoad() const {
  Load load = {.capacity = Capacity(), .scheduler = engine_.Stats(), .masks = model_.plans.Stats()};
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
