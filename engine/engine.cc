#include "engine/engine.h"

#include <algorithm>
#include <cmath>

#include "base/error_details.h"
#include "base/status.h"

namespace sardine::engine {
namespace {

// Planning ahead saves the gap between two steps, and makes a new request wait for one step more.
// That pays behind a decode step or a short one, and not behind a long prefill.
constexpr int kShortStepTokens = 64;

double SecondsOf(Clock::time_point time) {
  if (time == Clock::time_point::max()) return INFINITY;
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

constexpr char kOverflowHint[] =
    "(if the model overflows f16, use --kv-dtype scaled16, and on a GPU --dtype bf16)";

absl::Status CheckDrawn(const kernels::SampledToken& sampled) {
  if (sampled.token != kernels::kNoToken) return absl::OkStatus();
  return absl::InternalError(Cat("no token can be drawn: the model's logits are not finite ",
                                 kOverflowHint, ", or the request rules out every token"));
}

absl::Status CheckScored(const kernels::SampledToken& sampled) {
  if (sampled.token != kernels::kNoToken) return absl::OkStatus();
  return absl::InternalError(Cat("the model's logits are not finite ", kOverflowHint));
}

// Whether any of these rows cached a key or a value that is not finite.
bool Overflows(const kernels::ModelOutput& output, kernels::Range rows) {
  const auto found = std::ranges::lower_bound(output.overflowed, rows.begin);
  return found != output.overflowed.end() && *found < rows.end;
}

absl::Status CheckStored(const kernels::ModelOutput& output, kernels::Range rows) {
  if (!Overflows(output, rows)) return absl::OkStatus();
  return absl::InternalError(Cat("the model's keys or values are not finite ", kOverflowHint));
}

// Each output's token. A row that overflowed draws none, so if it is drafted it is taken back.
std::vector<int32_t> TokensDrawn(const scheduler::Step& step, const Executor::Result& result) {
  std::vector<int32_t> tokens(step.outputs.size(), kernels::kNoToken);
  for (size_t i = 0; result.ok() && i < tokens.size(); ++i) {
    const int32_t row = step.batch.output_rows[i];
    if (!Overflows(*result, {row, row + 1})) tokens[i] = result->sampled[i].token;
  }
  return tokens;
}

absl::Status CheckVector(std::span<const float> vector, int32_t input) {
  if (std::ranges::all_of(vector, [](float x) { return std::isfinite(x); }))
    return absl::OkStatus();
  return absl::InternalError(Cat("the model's output for input ", input, " is not finite"));
}

bool IsScored(const EngineRequest& request, int32_t position) {
  return request.max_tokens == 0 || position < std::ssize(request.prompt);
}

bool Stops(const EngineRequest& request, const kernels::SampledToken& sampled) {
  return sampled.token != kernels::kNoToken &&
         std::ranges::count(request.sampling->stop_ids, sampled.token) > 0;
}

// A sequence that was preempted computes its output again, which is a prefill too.
StepPiece PieceOf(const scheduler::Step& step, int index, uint64_t tenant, int64_t prompt_length) {
  const int32_t rows = step.batch.QueryLength(index);
  const int32_t drafted = step.drafted[index];
  const bool prefill = step.batch.key_lengths[index] - rows < prompt_length || rows - drafted > 1;
  return {.tenant = tenant, .prefill = prefill, .rows = rows, .drafted = drafted};
}

bool HasNoToken(const kernels::TokenMask& mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

// What both the constraint and the request allow, or failing that, the constraint's ways to end.
std::shared_ptr<const kernels::TokenMask> AllowedAt(const Constraint& point,
                                                    const EngineRequest& request) {
  std::shared_ptr<const kernels::TokenMask> own = point.allowed();
  if (request.allowed == nullptr) return own;
  auto both = std::make_shared<kernels::TokenMask>(own->size());
  for (size_t i = 0; i < std::min(own->size(), request.allowed->size()); ++i) {
    (*both)[i] = (*own)[i] & (*request.allowed)[i];
  }
  if (!HasNoToken(*both)) return both;
  for (const int32_t id : request.sampling->stop_ids) {
    if (kernels::Allows(*own, id)) (*both)[id / 32] |= 1U << (id % 32);
  }
  return both;
}

absl::Status CheckCanGoOn(const Constraint& point, const EngineRequest& request) {
  if (request.allowed == nullptr || !HasNoToken(*AllowedAt(point, request)))
    return absl::OkStatus();
  return InvalidField(Field("allowed_token_ids"),
                      " has no token with which the constrained output can go on");
}

}  // namespace

Engine::Engine(const EngineOptions& options, StepModel model, Sink sink)
    : options_(options),
      sink_(std::move(sink)),
      scheduler_(options.scheduler),
      cost_(options.cost.value_or(scheduler::StepCost())),
      admission_({.sequences = std::min(options.scheduler.max_sequences, options.batch_tokens),
                  .positions = int64_t{options.scheduler.pages} * kernels::kPageTokens,
                  .batch_tokens = options.batch_tokens,
                  .target_gap = options.scheduler.target_gap,
                  .state_positions = options.scheduler.layout.PositionsOfState()}),
      stats_(scheduler_.Stats()),
      executor_(
          std::move(model),
          [this](Executor::Outcome outcome) {
            {
              const std::scoped_lock lock(mutex_);
              outcomes_.push_back(std::move(outcome));
            }
            wake_.notify_one();
          },
          options.turns),
      thread_([this] { Run(); }) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Engine::Submit(RequestId id, std::vector<EngineRequest> parts, Sender sender) {
  Post([this, id, parts = std::move(parts), sender = std::move(sender)]() mutable {
    Accept(id, std::move(parts), sender);
  });
}

void Engine::Cancel(RequestId id, admission::Ending why) {
  Post([this, id, why] { Drop(id, why); });
}

void Engine::CancelChoice(ChoiceId id) {
  Post([this, id] {
    if (!scheduler_.Contains(id.sequence())) return;
    const size_t known = scheduler_.Tokens(id.sequence()).size();
    EndChoice(id, static_cast<int32_t>(known - PartOf(id.sequence()).request.prompt.size()));
  });
}

void Engine::ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) {
  Post([this, tenant, done = std::move(done)] {
    scheduler_.ClearPrefixCache(tenant);
    PublishState(/*step_begins=*/false);
    done();
  });
}

scheduler::SchedulerStats Engine::Stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Clock::duration Engine::StepAge() const {
  const std::scoped_lock lock(mutex_);
  return waiting_since_ ? Clock::now() - *waiting_since_ : Clock::duration::zero();
}

void Engine::LoseDevice(const absl::Status& why) {
  {
    const std::scoped_lock lock(mutex_);
    if (!lost_.ok()) return;
    lost_ = absl::UnavailableError(why.message());
  }
  Post([this] { FailAll(); });
}

absl::Status Engine::DeviceLost() const {
  const std::scoped_lock lock(mutex_);
  return lost_;
}

void Engine::Post(std::function<void()> command) {
  {
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
  }
  wake_.notify_one();
}

void Engine::Run() {
  for (std::optional<Executor::Outcome> outcome; Await(outcome);) {
    if (outcome) {
      Retire(*std::move(outcome));
      outcome.reset();
    } else if (!in_flight_.empty()) {
      PublishState(/*step_begins=*/false);
      continue;
    }
    DropOverdue();
    for (const auto& [id, aside] : admission_.Review(SecondsOf(Clock::now()))) {
      scheduler_.SetAside(id, aside);
    }
    while (MayLaunch() && Launch()) {
    }
    PublishState(/*step_begins=*/true);
  }
}

// Waits for commands or for the end of a step, and runs the commands. It does so during a step too,
// so that a refusal never waits for one. False when it is time to stop.
bool Engine::Await(std::optional<Executor::Outcome>& outcome) {
  std::vector<std::function<void()>> commands;
  {
    std::unique_lock lock(mutex_);
    const auto woken = [&] { return stopping_ || !commands_.empty() || !outcomes_.empty(); };
    if (in_flight_.empty() && admission_.AnySetAside()) {
      wake_.wait_for(lock, std::chrono::duration<double>(admission::Admission::kPlanSeconds),
                     woken);
    } else {
      wake_.wait(lock, woken);
    }
    if (stopping_) return false;
    commands.swap(commands_);
    if (!outcomes_.empty()) {
      outcome = std::move(outcomes_.front());
      outcomes_.pop_front();
    }
  }
  for (const auto& command : commands) command();
  return true;
}

void Engine::Accept(RequestId id, std::vector<EngineRequest> parts, const Sender& sender) {
  if (const absl::Status lost = DeviceLost(); !lost.ok()) {
    return sink_({{.request = id, .status = lost}});
  }
  const ActiveRequest* earlier = requests_.empty() ? nullptr : &requests_.rbegin()->second;
  const int64_t due = scheduler_.DueOf(parts.at(0).priority);
  ActiveRequest& active =
      requests_.try_emplace(id, id, std::move(parts), sender, scheduler_, options_.batch_tokens)
          .first->second;
  const Sender& from = active.sender();
  const absl::Status accepted = admission_.Accept(id,
                                                  {.tenant = from.tenant,
                                                   .due = due,
                                                   .arrived = SecondsOf(from.arrived),
                                                   .deadline = SecondsOf(from.deadline),
                                                   .streams = from.streams,
                                                   .load = active.Measure(earlier)},
                                                  SecondsOf(Clock::now()));
  if (!accepted.ok()) {
    requests_.erase(id);
    return sink_({{.request = id, .status = accepted}});
  }
  first_due_ = std::min(first_due_, from.start_by);
  active.Begin();
}

void Engine::DropOverdue() {
  const Clock::time_point now = Clock::now();
  if (now < first_due_) return;
  first_due_ = Clock::time_point::max();
  std::vector<Event> events;
  for (const auto& [id, active] : requests_) {
    if (active.started()) continue;
    if (active.sender().start_by > now) {
      first_due_ = std::min(first_due_, active.sender().start_by);
    } else {
      events.push_back({.request = id,
                        .status = absl::DeadlineExceededError("it did not start"),
                        .overdue = true});
    }
  }
  for (const Event& event : events) Drop(event.request);
  if (!events.empty()) sink_(std::move(events));
}

void Engine::FailAll() {
  const absl::Status lost = DeviceLost();
  std::vector<Event> events;
  events.reserve(requests_.size());
  for (const auto& [id, active] : requests_) events.push_back({.request = id, .status = lost});
  for (const Event& event : events) Drop(event.request);
  PublishState(/*step_begins=*/false);
  if (!events.empty()) sink_(std::move(events));
}

bool Engine::MayLaunch() const {
  if (in_flight_.empty()) return true;
  // What a constraint allows next follows from the token that is still being drawn.
  if (!options_.plan_ahead || in_flight_.size() > 1 || last_step_restricted_) return false;
  // With no pages, the scheduler plans ahead only a pack that is full.
  if (options_.scheduler.pages == 0) return true;
  const kernels::Batch& running = in_flight_.front().step.batch;
  return running.rows() <= std::max(kShortStepTokens, running.sequences()) &&
         (options_.longest_overlapped == 0 || cost_.Of(running) <= options_.longest_overlapped);
}

bool Engine::Launch() {
  const double shared_gap =
      options_.share_gap ? options_.share_gap(scheduler_.CurrentActivity()) : INFINITY;
  scheduler::Step step = scheduler_.Schedule(options_.batch_tokens, cost_, shared_gap);
  if (step.empty()) return false;
  const Clock::time_point now = Clock::now();
  std::vector<kernels::SamplingRequest> sampling;
  sampling.reserve(step.outputs.size());
  std::vector<StepPiece> pieces;
  pieces.reserve(step.sequences.size());
  last_step_restricted_ = false;
  for (const scheduler::SequenceId sequence : step.sequences) {
    const ChoiceId id = ChoiceId::Of(sequence);
    ActiveRequest& active = requests_.at(id.request);
    active.NoteStep(now);
    ActiveRequest::Part& part = active.part(id.part);
    if (id.choice == 0) part.cached_tokens = scheduler_.CachedTokens(sequence);
    pieces.push_back(PieceOf(step, static_cast<int>(pieces.size()), active.sender().tenant,
                             std::ssize(part.request.prompt)));
    const size_t first = sampling.size();
    while (sampling.size() < step.outputs.size() && step.outputs[sampling.size()] == sequence) {
      const int32_t row = step.batch.output_rows[sampling.size()];
      sampling.push_back(SamplingRequestFor(sequence, step.batch.positions[row] + 1));
    }
    if (part.points.empty() || sampling.size() == first) continue;
    Restrict(sequence, std::span(sampling).subspan(first));
    last_step_restricted_ = true;
  }
  executor_.Submit(step.batch, std::move(sampling));
  in_flight_.push_back({std::move(step), now, std::move(pieces)});
  return true;
}

kernels::SamplingRequest Engine::SamplingRequestFor(scheduler::SequenceId sequence,
                                                    int32_t position) const {
  const std::span<const int32_t> tokens = scheduler_.Tokens(sequence);
  kernels::SamplingRequest sampling = {
      .choice = static_cast<uint32_t>(ChoiceId::Of(sequence).choice),
      .position = position,
      .vocabulary = options_.vocabulary};
  const ActiveRequest::Part& part = PartOf(sequence);
  const EngineRequest& request = part.request;
  if (IsScored(request, position)) {
    sampling.params = part.scoring;
    sampling.given = tokens[position];
    return sampling;
  }
  sampling.params = request.sampling;
  sampling.allowed = request.allowed;
  sampling.prompt_length = static_cast<int32_t>(request.prompt.size());
  sampling.may_stop = position - sampling.prompt_length >= request.min_tokens;
  if (request.sampling->NeedsHistory()) {
    sampling.history.assign(tokens.begin(), tokens.begin() + position);
  }
  return sampling;
}

// Each row but the first is a drafted token's. Where the constraint forbids that token, or is slow
// to say what may follow it, nothing is allowed, and the failed draw takes the token back. A
// request with expected tokens waits instead, or each slow mask would waste the rest of a long
// draft.
void Engine::Restrict(scheduler::SequenceId sequence,
                      std::span<kernels::SamplingRequest> rows) const {
  const ActiveRequest::Part& part = PartOf(sequence);
  Constraint::Ptr point = part.points[ChoiceId::Of(sequence).choice];
  std::shared_ptr<const kernels::TokenMask> allowed;
  for (kernels::SamplingRequest& sampling : rows) {
    if (sampling.given != kernels::kNoToken) continue;
    if (allowed != nullptr) {
      const int32_t drafted = scheduler_.Tokens(sequence)[sampling.position - 1];
      const bool goes_on =
          kernels::Allows(*allowed, drafted) && !Stops(part.request, {.token = drafted});
      point = !goes_on                        ? nullptr
              : part.request.expected.empty() ? point->QuicklyAfter(drafted)
                                              : point->After(drafted).value_or(nullptr);
    }
    sampling.allowed = allowed =
        point ? AllowedAt(*point, part.request) : std::make_shared<kernels::TokenMask>();
  }
}

// Moves a choice's constraint past its new tokens. If that is slow, the choice sits steps out.
void Engine::Follow(const StepOutput& output) {
  const Event& event = output.event;
  if (event.finish != FinishReason::kNotYet || event.sampled.token == kernels::kNoToken) return;
  ActiveRequest& active = requests_.at(event.request);
  if (active.part(event.part).points.empty()) return;
  Constraint::Ptr& point = active.part(event.part).points[event.choice];
  std::vector<int32_t> left;
  const auto pass = [&](int32_t token) {
    Constraint::Ptr next = left.empty() ? point->QuicklyAfter(token) : nullptr;
    if (next == nullptr) return left.push_back(token);
    point = std::move(next);
  };
  for (const kernels::SampledToken& accepted : output.accepted) pass(accepted.token);
  pass(event.sampled.token);
  const scheduler::SequenceId sequence = ChoiceId::Of(event).sequence();
  if (left.empty()) return OfferForced(sequence, *point);

  scheduler_.Hold(sequence, true);
  active.sender().offload([this, sequence, left, from = std::weak_ptr(point)] {
    absl::StatusOr<Constraint::Ptr> reached = from.lock();
    if (*reached == nullptr) return;  // Its request has ended.
    for (size_t i = 0; i < left.size() && reached.ok(); ++i) reached = (*reached)->After(left[i]);
    Post([this, sequence, reached] { Resume(sequence, reached); });
  });
}

void Engine::Resume(scheduler::SequenceId sequence, absl::StatusOr<Constraint::Ptr> point) {
  if (!scheduler_.Contains(sequence)) return;
  const ChoiceId id = ChoiceId::Of(sequence);
  if (!point.ok()) {
    Drop(id.request);
    return sink_({{.request = id.request, .status = point.status()}});
  }
  OfferForced(sequence, **point);
  requests_.at(id.request).part(id.part).points[id.choice] = *std::move(point);
  scheduler_.Hold(sequence, false);
}

void Engine::OfferForced(scheduler::SequenceId sequence, const Constraint& point) {
  if (!options_.scheduler.speculation) return;
  scheduler_.OfferForced(sequence, point.Forced(scheduler::kLongestDraft));
}

void Engine::Learn(const InFlight& retired, double seconds, const kernels::Proposals& proposals) {
  const kernels::Batch& batch = retired.step.batch;
  const double predicted = cost_.Of(batch);
  if (!options_.cost) {
    cost_.Learn(batch, seconds - proposals.seconds);
    cost_.LearnDrafter(proposals.steps, proposals.rows, proposals.seconds);
  }
  const Clock::time_point now = Clock::now();
  const Clock::time_point since = std::max(retired.launched, std::exchange(last_retired_, now));
  admission_.NoteStep(batch, predicted, SecondsOf(now) - SecondsOf(since), cost_);
}

void Engine::Retire(Executor::Outcome outcome) {
  Executor::Result& result = outcome.result;
  if (absl::IsUnavailable(result.status())) LoseDevice(result.status());
  if (result.ok()) Learn(in_flight_.front(), outcome.seconds, result->proposals);
  scheduler::Step step = std::move(in_flight_.front().step);
  std::vector<StepPiece> pieces = std::move(in_flight_.front().pieces);
  in_flight_.pop_front();
  if (result.ok() && !step.batch.proposed.empty()) {
    step.batch.tokens = std::move(result->proposals.tokens);
  }
  const std::vector<int32_t> tokens = TokensDrawn(step, result);
  for (int i = 0; result.ok() && i < step.batch.sequences(); ++i) {
    pieces[i].accepted = step.Accepted(i, tokens);
  }
  steps_.Add(std::move(pieces), outcome.seconds);
  std::vector<StepOutput> outputs = OutputsOf(step, std::move(result), tokens);

  // What failed goes before the commit, so that nothing of it reaches the prefix cache.
  std::vector<Event> events;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Event& event = outputs[i].event;
    if (event.status.ok() || !scheduler_.Contains(step.sequences[i])) continue;
    Drop(event.request);
    events.push_back({.request = event.request, .status = event.status});
  }
  std::vector<size_t> wanted;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (scheduler_.Contains(step.sequences[i])) wanted.push_back(i);
  }
  scheduler_.Commit(step, tokens);
  for (const size_t i : wanted) {
    Event& event = outputs[i].event;
    Advance(outputs[i], step.batch, static_cast<int>(i));
    Follow(outputs[i]);
    for (kernels::SampledToken& sampled : outputs[i].accepted) {
      events.push_back({.request = event.request,
                        .part = event.part,
                        .choice = event.choice,
                        .sampled = std::move(sampled),
                        .cached_tokens = event.cached_tokens,
                        .started = event.started});
    }
    if (event.sampled.token != kernels::kNoToken || !event.scored.empty() ||
        event.finish != FinishReason::kNotYet) {
      events.push_back(std::move(event));
    }
  }
  PublishState(/*step_begins=*/true);
  if (!events.empty()) sink_(std::move(events));
}

// Deals the step's result out to its sequences, in their order.
std::vector<Engine::StepOutput> Engine::OutputsOf(const scheduler::Step& step,
                                                  Executor::Result result,
                                                  std::span<const int32_t> tokens) const {
  SARDINE_CHECK(!result.ok() || result->vectors.size() == step.pooled.size());
  std::vector<StepOutput> outputs(step.sequences.size());
  size_t pooled = 0;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    const scheduler::SequenceId sequence = step.sequences[i];
    Event& event = outputs[i].event;
    const ChoiceId id = ChoiceId::Of(sequence);
    event = {
        .request = id.request, .status = result.status(), .part = id.part, .choice = id.choice};
    if (!result.ok()) continue;
    const int32_t rejected = step.drafted[i] - step.Accepted(i, tokens);
    event.status =
        CheckStored(*result, {step.batch.cu_seqlens[i], step.batch.cu_seqlens[i + 1] - rejected});
    if (pooled < step.pooled.size() && step.pooled[pooled] == sequence) {
      event.vector = std::move(result->vectors[pooled++]);
      event.status.Update(CheckVector(event.vector, event.choice));
    }
    if (!scheduler_.Contains(sequence)) continue;
    const EngineRequest& request = PartOf(sequence).request;
    const int32_t end = step.cu_outputs[i + 1] - rejected;
    for (int32_t output = step.cu_outputs[i]; output < end; ++output) {
      kernels::SampledToken& sampled = result->sampled[output];
      if (IsScored(request, step.batch.positions[step.batch.output_rows[output]] + 1)) {
        event.status.Update(CheckScored(sampled));
        event.scored.push_back(std::move(sampled));
      } else if (output + 1 < end && !Stops(request, sampled)) {
        outputs[i].accepted.push_back(std::move(sampled));
      } else {
        if (sampled.token == kernels::kNoToken && !PartOf(sequence).points.empty()) {
          event.status.Update(CheckCanGoOn(*PartOf(sequence).points[id.choice], request));
        }
        event.status.Update(CheckDrawn(sampled));
        event.sampled = std::move(sampled);
        break;
      }
    }
  }
  return outputs;
}

// Completes the event of the batch's sequence `index`, whose step has committed, and moves its
// request on.
void Engine::Advance(StepOutput& output, const kernels::Batch& batch, int index) {
  Event& event = output.event;
  const ChoiceId id = ChoiceId::Of(event);
  ActiveRequest& active = requests_.at(id.request);
  const EngineRequest& request = active.part(id.part).request;
  event.cached_tokens = active.part(id.part).cached_tokens;
  event.started = active.started().value_or(Clock::time_point());
  if (!scheduler_.Contains(id.sequence())) event.finish = FinishReason::kLength;
  if (Stops(request, event.sampled)) event.finish = FinishReason::kStop;
  const int32_t end = batch.key_lengths[index];
  event.prompt_tokens = active.NoteComputed(id, end);

  const int32_t start = end - batch.QueryLength(index);
  const int32_t prompt = request.max_tokens > 0 ? static_cast<int32_t>(request.prompt.size()) : end;
  const auto made = static_cast<int32_t>(output.accepted.size()) +
                    (event.sampled.token != kernels::kNoToken ? 1 : 0);
  admission_.NoteProgress(id.request,
                          {.prompt_rows = std::max(0, std::min(end, prompt) - start),
                           .prompt_tokens = event.prompt_tokens,
                           .tokens = made},
                          SecondsOf(last_retired_));
  if (event.finish == FinishReason::kNotYet) return;
  EndChoice(id, std::max(start + 1, prompt) - prompt + made);
}

void Engine::EndChoice(ChoiceId id, int32_t length) {
  admission_.NoteChoiceEnd(id.request, length);
  ActiveRequest& active = requests_.at(id.request);
  active.EndChoice(id);
  if (active.done()) Drop(id.request, admission::Ending::kAnswered);
}

void Engine::Drop(RequestId id, admission::Ending why) {
  if (requests_.erase(id) == 0) return;
  admission_.Remove(id, why, SecondsOf(Clock::now()));
  // What a request shared within itself is of no use to any other.
  if (!options_.scheduler.prefix_cache && requests_.empty()) scheduler_.ClearPrefixCache();
}

const ActiveRequest::Part& Engine::PartOf(scheduler::SequenceId sequence) const {
  const ChoiceId id = ChoiceId::Of(sequence);
  return requests_.at(id.request).part(id.part);
}

// `step_begins` is whether the wait for the oldest step in flight, if any, starts now.
void Engine::PublishState(bool step_begins) {
  const std::scoped_lock lock(mutex_);
  stats_ = scheduler_.Stats();
  if (!step_begins) return;
  waiting_since_ = in_flight_.empty() ? std::nullopt : std::optional(Clock::now());
}

}  // namespace sardine::engine
