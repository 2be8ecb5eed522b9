#include "server/service/service.h"

#include "base/status.h"
#include "server/service/busy.h"
#include "server/service/service_call.h"
#include "server/service/validate.h"

namespace sardine::service {
namespace {

// Two, so that one long text or slow mask does not hold up every other request.
constexpr int kWorkers = 2;
// What a call counts for beyond its input, so that the limit on bytes bounds their number too.
constexpr int64_t kCallBytes = 16 << 10;

std::mt19937_64 FreshGenerator() {
  std::random_device device;
  std::seed_seq seed = {device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

}  // namespace

Service::Service(ServedModel model, ServiceOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      syntax_(tools::ChatSyntax::Of(model_.chat)),
      grammars_(model_.tokenizer, model_.engine.vocabulary, model_.facts.generation.eos_ids),
      seeds_(FreshGenerator()),
      workers_(kWorkers),
      compilers_(1, [this] { return engine_.Stats().running > 0; }),
      maskers_(kWorkers),
      delivery_(1),
      engine_(model_.engine, model_.forward, [this](std::vector<engine::Event> events) {
        delivery_.Post([this, events = std::move(events)]() mutable {
          for (engine::Event& event : events) Deliver(std::move(event));
        });
      }) {}

Service::~Service() {
  workers_.Stop();
  compilers_.Stop();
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

absl::StatusOr<engine::RequestId> Service::Open(const std::shared_ptr<Call>& call,
                                                int64_t input_bytes,
                                                std::function<absl::Status(Call&)> start) {
  RETURN_IF_ERROR(Progress());  // Nothing would start it, time it out or free it.
  const int64_t bytes = input_bytes + kCallBytes;
  const std::scoped_lock lock(mutex_);
  if (!accepting_) return absl::UnavailableError("the server is shutting down");
  if (call->places > Capacity()) {
    return Invalid("n must be at most ", Capacity(), ", which is max-seqs plus max-queue, not ",
                   call->places);
  }
  if (places_ + call->places > Capacity()) {
    return Busy("the queue is full: max-seqs plus max-queue allow ", Capacity(), " sequences");
  }
  RETURN_IF_ERROR(CheckRoomLocked(bytes));
  sequences_ += call->sequences;
  places_ += call->places;
  input_bytes_ += bytes;
  call->id = ++last_id_;
  calls_[call->id] = call;
  workers_.Post([this, call, bytes, start = std::move(start)] {
    const absl::Status status = call->cancelled ? absl::OkStatus() : start(*call);
    if (!status.ok() && Close(call->id)) call->on_error(status);
    const std::scoped_lock done(mutex_);
    input_bytes_ -= bytes;
  });
  return call->id;
}

absl::Status Service::Submit(Call& call, engine::EngineRequest request, int64_t held_bytes) {
  request.cache_scope = call.cache_scope;
  request.tenant = call.tenant;
  if (options_.queue_timeout.count() > 0) request.start_by = call.arrived + options_.queue_timeout;
  // Under the lock, so that the engine never hears of the cancellation before the request.
  const std::scoped_lock lock(mutex_);
  if (call.cancelled) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRoomLocked(held_bytes));
  call.held_bytes = held_bytes;
  input_bytes_ += held_bytes;
  engine_.Submit(call.id, std::move(request));
  return absl::OkStatus();
}

void Service::Deliver(engine::Event event) {
  std::unique_lock lock(mutex_);
  const auto found = calls_.find(event.request);
  if (found == calls_.end()) return;
  const std::shared_ptr<Call> call = found->second;
  lock.unlock();
  if (absl::IsDeadlineExceeded(event.status)) {
    event.status = Busy("the request waited in the queue for longer than queue-timeout, ",
                        std::chrono::duration<double>(options_.queue_timeout).count(), " s");
  }
  if (event.status.ok()) {
    call->on_event(*call, std::move(event));
  } else if (Close(call->id)) {
    call->on_error(event.status);
  }
}

bool Service::EndSequence(Call& call) {
  const std::scoped_lock lock(mutex_);
  if (call.cancelled) return false;
  --call.sequences;
  --sequences_;
  if (call.places > call.sequences) {
    --call.places;
    --places_;
  }
  return true;
}

bool Service::Close(engine::RequestId id) {
  std::shared_ptr<Call> call;  // Its callbacks are destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(id);
  if (found == calls_.end()) return false;
  call = std::move(found->second);
  calls_.erase(found);
  call->cancelled = true;
  if (call->sequences > 0) engine_.Cancel(id);
  sequences_ -= call->sequences;
  places_ -= call->places;
  input_bytes_ -= call->held_bytes;
  if (calls_.empty()) idle_.notify_all();
  return true;
}

void Service::Cancel(engine::RequestId id) { Close(id); }

template <typename T>
engine::RequestId Service::RunOnce(int64_t input_bytes,
                                   std::function<absl::StatusOr<T>(const Call&)> work,
                                   const Callback<T>& done) {
  const absl::StatusOr<engine::RequestId> id =
      Open(std::make_shared<Call>(), input_bytes, [this, work = std::move(work), done](Call& call) {
        absl::StatusOr<T> result = work(call);
        if (Close(call.id)) done(std::move(result));
        return absl::OkStatus();
      });
  if (!id.ok()) done(id.status());
  return id.value_or(0);
}

engine::RequestId Service::TokenizeChat(chat::Chat chat,
                                        const Callback<std::vector<int32_t>>& done) {
  const int64_t bytes = BytesOf(chat);
  auto work = [this,
               chat = std::move(chat)](const Call& call) -> absl::StatusOr<std::vector<int32_t>> {
    auto encoded = EncodeChat(model_, syntax_, chat, kMaxTokenizeTokens, call.cancelled);
    if (encoded.ok()) return std::move(encoded->ids);
    if (!absl::IsOutOfRange(encoded.status())) return encoded.status();
    return Invalid("chat has more tokens than the limit of ", kMaxTokenizeTokens);
  };
  return RunOnce<std::vector<int32_t>>(bytes, std::move(work), done);
}

engine::RequestId Service::Tokenize(std::string text, bool add_special_tokens,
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

engine::RequestId Service::Detokenize(std::vector<int64_t> ids, bool skip_special_tokens,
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

engine::RequestId Service::ClearCaches(const Callback<std::monostate>& done,
                                       std::optional<uint64_t> tenant) {
  const auto call = std::make_shared<Call>();
  const absl::StatusOr<engine::RequestId> id =
      Open(call, 0, [this, done, tenant](const Call& opened) {
        const auto cleared = [this, done, tenant, id = opened.id] {
          if (!tenant) model_.plans.Clear();
          delivery_.Post([this, done, id] {
            if (Close(id)) done(std::monostate());
          });
        };
        engine_.ClearPrefixCache(cleared, tenant);
        return absl::OkStatus();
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
