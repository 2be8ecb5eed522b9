#include "server/service/service.h"

#include "kernels/base/status.h"
#include "server/service/reply_builder.h"
#include "server/service/validate.h"

namespace sardine {
namespace {

// Two, so that one long text does not hold up every other request.
constexpr int kWorkers = 2;
// What a call counts for beyond its input, so that the limit on bytes bounds their number too.
constexpr int64_t kCallBytes = 16 << 10;

int64_t InputBytes(const GenerateRequest& request) {
  size_t bytes = 0;
  if (const auto* text = std::get_if<std::string>(&request.input)) bytes = text->size();
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&request.input)) {
    bytes = ids->size() * sizeof(int64_t);
  }
  for (const std::string& stop : request.stop) bytes += stop.size();
  return static_cast<int64_t>(bytes);
}

std::mt19937_64 FreshGenerator() {
  std::random_device device;
  std::seed_seq seed = {device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

}  // namespace

struct Service::Call {
  RequestId id = 0;
  Clock::time_point arrived = Clock::now();
  std::atomic<bool> cancelled = false;
  int32_t sequences = 0;  // The choices that have not ended. Guarded by the service's mutex.

  // For a generation. A worker makes the builder, and from then on only the delivery thread uses
  // it.
  Callback<GenerateDelta> on_delta;
  std::unique_ptr<ReplyBuilder> builder;
};

Service::Service(ServedModel model, ServiceOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      seeds_(FreshGenerator()),
      workers_(kWorkers),
      delivery_(1),
      engine_(model_.engine, model_.forward, [this](std::vector<Event> events) {
        delivery_.Post([this, events = std::move(events)]() mutable {
          for (Event& event : events) Deliver(std::move(event));
        });
      }) {}

Service::~Service() {
  workers_.Stop();
  delivery_.Stop();
}

int64_t Service::Capacity() const {
  return model_.engine.scheduler.max_sequences + options_.max_queue;
}

absl::StatusOr<RequestId> Service::Open(const std::shared_ptr<Call>& call, int64_t input_bytes,
                                        std::function<void(Call&)> start) {
  const int64_t bytes = input_bytes + kCallBytes;
  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  if (call->sequences > Capacity()) {
    return Invalid("n must be at most ", Capacity(), ", which is max-seqs plus max-queue, not ",
                   call->sequences);
  }
  if (sequences_ + call->sequences > Capacity()) {
    return absl::ResourceExhaustedError(Cat("the queue is full: max-seqs plus max-queue allow ",
                                            Capacity(), " sequences; try again later"));
  }
  if (input_bytes_ + bytes > options_.max_input_bytes) {
    return absl::ResourceExhaustedError(
        Cat("the queue is full: the inputs that wait are limited to ", options_.max_input_bytes,
            " bytes; try again later"));
  }
  sequences_ += call->sequences;
  input_bytes_ += bytes;
  call->id = ++last_id_;
  calls_[call->id] = call;
  workers_.Post([this, call, bytes, start = std::move(start)] {
    if (!call->cancelled) start(*call);
    const std::scoped_lock done(mutex_);
    input_bytes_ -= bytes;
  });
  return call->id;
}

bool Service::Close(RequestId id) {
  std::shared_ptr<Call> call;  // Its callback is destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return false;
  call = std::move(found->second);
  calls_.erase(found);
  call->cancelled = true;
  if (call->sequences > 0) engine_.Cancel(id);
  sequences_ -= std::exchange(call->sequences, 0);
  if (calls_.empty()) idle_.notify_all();
  return true;
}

void Service::Cancel(RequestId id) { Close(id); }

RequestId Service::Generate(GenerateRequest request, Callback<GenerateDelta> on_delta) {
  const auto call = std::make_shared<Call>();
  call->on_delta = std::move(on_delta);
  const auto open = [&]() -> absl::StatusOr<RequestId> {
    std::unique_lock lock(mutex_);
    const uint64_t seed = seeds_() >> 11;  // 53 bits, which a JSON number holds exactly.
    lock.unlock();
    ASSIGN_OR_RETURN(EngineRequest resolved, ResolveSettings(request, model_.facts, seed));
    call->sequences = resolved.choices;
    const int64_t bytes = InputBytes(request);
    return Open(call, bytes, [this, request = std::move(request), resolved](Call& opened) {
      StartGeneration(opened, request, resolved);
    });
  };
  const absl::StatusOr<RequestId> id = open();
  if (!id.ok()) call->on_delta(id.status());
  return id.value_or(0);
}

void Service::StartGeneration(Call& call, const GenerateRequest& request, EngineRequest resolved) {
  const absl::Status status =
      ResolveInput(request, model_.facts, model_.tokenizer, call.cancelled, resolved);
  if (!status.ok()) {
    if (Close(call.id)) call.on_delta(status);
    return;
  }
  call.builder =
      std::make_unique<ReplyBuilder>(model_.tokenizer, resolved, request.stop, call.arrived);
  // Under the lock, so that the engine never hears of the cancellation before the request.
  const std::scoped_lock lock(mutex_);
  if (!call.cancelled) engine_.Submit(call.id, std::move(resolved));
}

void Service::Deliver(Event event) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(event.request);
  if (found == calls_.end()) return;
  const std::shared_ptr<Call> call = found->second;
  lock.unlock();
  if (!event.status.ok()) {
    if (Close(call->id)) call->on_delta(event.status);
    return;
  }
  const bool engine_goes_on = event.finish == Finish::kNotYet;
  GenerateDelta delta = call->builder->Add(std::move(event));
  if (delta.choices.empty()) return;
  if (delta.choices[0].finish != Finish::kNotYet) {
    if (engine_goes_on) engine_.CancelChoice(call->id, delta.choices[0].index);
    lock.lock();
    if (call->cancelled) return;
    --call->sequences;
    --sequences_;
    lock.unlock();
  }
  if (delta.summary) {
    if (!Close(call->id)) return;
    if (options_.on_complete) options_.on_complete(call->id, *delta.summary);
  }
  call->on_delta(std::move(delta));
}

template <typename T>
RequestId Service::RunOnce(int64_t input_bytes, std::function<absl::StatusOr<T>(const Call&)> work,
                           const Callback<T>& done) {
  const absl::StatusOr<RequestId> id =
      Open(std::make_shared<Call>(), input_bytes, [this, work = std::move(work), done](Call& call) {
        absl::StatusOr<T> result = work(call);
        if (Close(call.id)) done(std::move(result));
      });
  if (!id.ok()) done(id.status());
  return id.value_or(0);
}

RequestId Service::Tokenize(std::string text, bool add_special_tokens,
                            const Callback<std::vector<int32_t>>& done) {
  const int64_t bytes = std::ssize(text);
  auto work = [=, this,
               text = std::move(text)](const Call& call) -> absl::StatusOr<std::vector<int32_t>> {
    auto ids =
        model_.tokenizer.Encode(text, {add_special_tokens, kMaxTokenizeTokens, &call.cancelled});
    if (absl::IsOutOfRange(ids.status())) {
      return Invalid("text has more tokens than the limit of ", kMaxTokenizeTokens);
    }
    RETURN_IF_ERROR(Annotate(ids.status(), "text"));
    return ids;
  };
  return RunOnce<std::vector<int32_t>>(bytes, std::move(work), done);
}

RequestId Service::Detokenize(std::vector<int64_t> ids, bool skip_special_tokens,
                              const Callback<std::string>& done) {
  const int64_t bytes = std::ssize(ids) * int64_t{sizeof(int64_t)};
  auto work = [=, this, ids = std::move(ids)](const Call&) -> absl::StatusOr<std::string> {
    const int32_t vocabulary = std::max(model_.facts.config.vocabulary, model_.tokenizer.size());
    ASSIGN_OR_RETURN(const std::vector<int32_t> checked,
                     CheckTokenIds("token_ids", ids, kMaxTokenizeTokens, vocabulary));
    return model_.tokenizer.Decode(checked, skip_special_tokens);
  };
  return RunOnce<std::string>(bytes, std::move(work), done);
}

RequestId Service::ClearCaches(const Callback<std::monostate>& done) {
  const auto call = std::make_shared<Call>();
  const absl::StatusOr<RequestId> id = Open(call, 0, [this, done](const Call& opened) {
    engine_.ClearPrefixCache([this, done, id = opened.id] {
      model_.plans.Clear();
      delivery_.Post([this, done, id] {
        if (Close(id)) done(std::monostate());
      });
    });
  });
  if (!id.ok()) done(id.status());
  return id.value_or(0);
}

Load Service::GetLoad() const {
  Load load = {.capacity = Capacity(), .scheduler = engine_.Stats(), .masks = model_.plans.Stats()};
  const std::scoped_lock lock(mutex_);
  load.waiting = std::max<int64_t>(0, sequences_ - load.scheduler.running);
  return load;
}

bool Service::Healthy() const {
  const std::scoped_lock lock(mutex_);
  return accepting_ && !engine_.DeviceLost() && engine_.StepAge() <= options_.step_timeout;
}

void Service::StopAccepting() {
  const std::scoped_lock lock(mutex_);
  accepting_ = false;
}

bool Service::Drain(Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [&] { return calls_.empty(); });
}

}  // namespace sardine
