#include "engine/engine.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace sardine::engine {
namespace {

// Planning ahead saves the gap between two steps, and makes a new request wait for one step more.
// That pays behind a decode step or a short one, and not behind a long prefill.
constexpr int kShortStepTokens = 64;

// A request's inputs join the scheduler as earlier ones leave, about this many steps' worth at a
// time: two to be in flight, and the rest to fill gaps from. That is all that a later request waits
// behind.
constexpr int64_t kWindowSteps = 4;

scheduler::SequenceId SequenceOf(RequestId id, int32_t choice) { return id * kMaxInputs + choice; }
RequestId RequestOf(scheduler::SequenceId sequence) { return sequence / kMaxInputs; }
int32_t ChoiceOf(scheduler::SequenceId sequence) {
  return static_cast<int32_t>(sequence % kMaxInputs);
}

constexpr char kOverflowHint[] = "(if its keys or values overflow f16, use --kv-dtype bf16)";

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

scheduler::SequenceSpec SpecOf(RequestId id, const EngineRequest& request, int32_t choice) {
  const auto common = static_cast<int32_t>(request.prompt.size());
  scheduler::SequenceSpec spec = {
      .prompt = request.prompt,
      .max_new_tokens = request.max_tokens,
      .priority = request.priority,
      .first_scored = std::max(request.first_scored, choice == 0 ? 0 : common),
      .pooled = request.pooled,
      .scope = request.cache_scope,
      .tenant = request.tenant};
  if (request.inputs.empty()) return spec;
  const EngineInput& input = request.inputs[choice];
  spec.prompt.insert(spec.prompt.end(), input.tokens.begin(), input.tokens.end());
  spec.second_segment = input.second_segment;
  spec.group = id;
  spec.common = common;
  return spec;
}

int64_t InputTokens(const EngineRequest& request, int32_t choice) {
  return request.inputs.empty() ? 0 : std::ssize(request.inputs[choice].tokens);
}

bool IsScored(const EngineRequest& request, int32_t position) {
  return request.max_tokens == 0 || position < std::ssize(request.prompt);
}

bool Stops(const EngineRequest& request, const kernels::SampledToken& sampled) {
  return sampled.token != kernels::kNoToken &&
         std::ranges::count(request.sampling->stop_ids, sampled.token) > 0;
}

}  // namespace

Engine::Engine(const EngineOptions& options, Executor::Forward forward, Sink sink)
    : options_(options),
      sink_(std::move(sink)),
      scheduler_(options.scheduler),
      cost_(options.cost.value_or(scheduler::StepCost())),
      executor_(std::move(forward), options.await_turn),
      stats_(scheduler_.Stats()),
      thread_([this] { Run(); }) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Engine::Submit(RequestId id, EngineRequest request) {
  SARDINE_CHECK(request.choices >= 1 && request.choices <= kMaxInputs);
  SARDINE_CHECK(request.inputs.empty() ||
                (std::ssize(request.inputs) == request.choices && request.max_tokens == 0));
  Post([this, id, request = std::move(request)]() mutable {
    Active& active = requests_[id];
    active.prompt_ready = !request.inputs.empty() && request.prompt.size() <= kernels::kPageTokens;
    if (request.first_scored != scheduler::kNowhere) {
      active.scoring = std::make_shared<kernels::SamplingParams>(kernels::SamplingParams{
          .temperature = 0, .top_logprobs = request.sampling->top_logprobs});
    }
    if (request.constraint != nullptr) active.points.assign(request.choices, request.constraint);
    first_due_ = std::min(first_due_, request.start_by);
    active.request = std::move(request);
    AddChoices(id, active);
  });
}

void Engine::Cancel(RequestId id) {
  Post([this, id] { Drop(id); });
}

void Engine::CancelChoice(RequestId id, int32_t choice) {
  Post([this, sequence = SequenceOf(id, choice)] {
    if (scheduler_.Contains(sequence)) EndChoice(sequence);
  });
}

void Engine::ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant) {
  Post([this, tenant, done = std::move(done)] {
    scheduler_.ClearPrefixCache(tenant);
    PublishState(/*waiting_for_step=*/false);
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

void Engine::Post(std::function<void()> command) {
  {
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
  }
  wake_.notify_one();
}

void Engine::Run() {
  for (bool idle = true; RunCommands(/*may_sleep=*/idle);) {
    DropOverdue();
    while (MayLaunch() && Launch()) {
    }
    idle = in_flight_.empty();
    PublishState(/*waiting_for_step=*/!idle);
    if (!idle) Retire();
  }
}

// False when it is time to stop.
bool Engine::RunCommands(bool may_sleep) {
  std::vector<std::function<void()>> commands;
  {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !commands_.empty() || !may_sleep; });
    if (stopping_) return false;
    commands.swap(commands_);
  }
  for (const auto& command : commands) command();
  return true;
}

void Engine::DropOverdue() {
  const Clock::time_point now = Clock::now();
  if (now < first_due_) return;
  first_due_ = Clock::time_point::max();
  std::vector<Event> events;
  for (const auto& [id, active] : requests_) {
    if (active.started) continue;
    if (active.request.start_by > now) {
      first_due_ = std::min(first_due_, active.request.start_by);
    } else {
      events.push_back({.request = id, .status = absl::DeadlineExceededError("it did not start")});
    }
  }
  for (const Event& event : events) Drop(event.request);
  if (!events.empty()) sink_(std::move(events));
}

bool Engine::MayLaunch() const {
  if (in_flight_.empty()) return true;
  // What a constraint allows next follows from the token that is still being drawn.
  if (!options_.plan_ahead || in_flight_.size() > 1 || last_step_restricted_) return false;
  // With no pages, the scheduler plans ahead only a pack that is full.
  if (options_.scheduler.pages == 0) return true;
  const kernels::Batch& running = in_flight_.front().batch;
  return running.rows() <= std::max(kShortStepTokens, running.sequences()) &&
         (options_.longest_overlapped == 0 || cost_.Of(running) <= options_.longest_overlapped);
}

bool Engine::Launch() {
  scheduler::Step step = scheduler_.Schedule(options_.batch_tokens, cost_);
  if (step.empty()) return false;
  const Clock::time_point now = Clock::now();
  std::vector<kernels::SamplingRequest> sampling;
  sampling.reserve(step.outputs.size());
  last_step_restricted_ = false;
  for (const scheduler::SequenceId sequence : step.sequences) {
    Active& active = requests_.at(RequestOf(sequence));
    active.started = active.started.value_or(now);
    if (ChoiceOf(sequence) == 0) active.cached_tokens = scheduler_.CachedTokens(sequence);
    const size_t first = sampling.size();
    while (sampling.size() < step.outputs.size() && step.outputs[sampling.size()] == sequence) {
      const int32_t row = step.batch.output_rows[sampling.size()];
      sampling.push_back(SamplingRequestFor(sequence, active, step.batch.positions[row] + 1));
    }
    if (active.points.empty() || sampling.size() == first) continue;
    Restrict(sequence, active, std::span(sampling).subspan(first));
    last_step_restricted_ = true;
  }
  executor_.Submit(step.batch, std::move(sampling));
  in_flight_.push_back(std::move(step));
  return true;
}

kernels::SamplingRequest Engine::SamplingRequestFor(scheduler::SequenceId sequence,
                                                    const Active& active, int32_t position) const {
  const std::span<const int32_t> tokens = scheduler_.Tokens(sequence);
  kernels::SamplingRequest sampling = {.choice = static_cast<uint32_t>(ChoiceOf(sequence)),
                                       .position = position,
                                       .vocabulary = options_.vocabulary};
  const EngineRequest& request = active.request;
  if (IsScored(request, position)) {
    sampling.params = active.scoring;
    sampling.given = tokens[position];
    return sampling;
  }
  sampling.params = request.sampling;
  sampling.prompt_length = static_cast<int32_t>(request.prompt.size());
  sampling.may_stop = position - sampling.prompt_length >= request.min_tokens;
  if (request.sampling->NeedsHistory()) {
    sampling.history.assign(tokens.begin(), tokens.begin() + position);
  }
  return sampling;
}

// Each row but the first is a drafted token's. Where the constraint forbids that token, or is slow
// to say what may follow it, nothing is allowed, and the failed draw takes the token back.
void Engine::Restrict(scheduler::SequenceId sequence, const Active& active,
                      std::span<kernels::SamplingRequest> rows) const {
  Constraint::Ptr point = active.points[ChoiceOf(sequence)];
  std::shared_ptr<const kernels::TokenMask> allowed;
  for (kernels::SamplingRequest& sampling : rows) {
    if (sampling.given != kernels::kNoToken) continue;
    if (allowed != nullptr) {
      const int32_t drafted = scheduler_.Tokens(sequence)[sampling.position - 1];
      const bool goes_on =
          kernels::Allows(*allowed, drafted) && !Stops(active.request, {.token = drafted});
      point = goes_on ? point->QuicklyAfter(drafted) : nullptr;
    }
    sampling.allowed = allowed = point ? point->allowed() : std::make_shared<kernels::TokenMask>();
  }
}

// Moves a choice's constraint past its new tokens. If that is slow, the choice sits steps out.
void Engine::Follow(const StepOutput& output) {
  const Event& event = output.event;
  if (event.finish != FinishReason::kNotYet || event.sampled.token == kernels::kNoToken) return;
  Active& active = requests_.at(event.request);
  if (active.points.empty()) return;
  Constraint::Ptr& point = active.points[event.choice];
  std::vector<int32_t> left;
  const auto pass = [&](int32_t token) {
    Constraint::Ptr next = left.empty() ? point->QuicklyAfter(token) : nullptr;
    if (next == nullptr) return left.push_back(token);
    point = std::move(next);
  };
  for (const kernels::SampledToken& accepted : output.accepted) pass(accepted.token);
  pass(event.sampled.token);
  if (left.empty()) return;

  const scheduler::SequenceId sequence = SequenceOf(event.request, event.choice);
  scheduler_.Hold(sequence, true);
  active.request.offload([this, sequence, left, from = std::weak_ptr(point)] {
    absl::StatusOr<Constraint::Ptr> reached = from.lock();
    if (*reached == nullptr) return;  // Its request has ended.
    for (size_t i = 0; i < left.size() && reached.ok(); ++i) reached = (*reached)->After(left[i]);
    Post([this, sequence, reached] { Resume(sequence, reached); });
  });
}

void Engine::Resume(scheduler::SequenceId sequence, absl::StatusOr<Constraint::Ptr> point) {
  if (!scheduler_.Contains(sequence)) return;
  const RequestId id = RequestOf(sequence);
  if (!point.ok()) {
    Drop(id);
    return sink_({{.request = id, .status = point.status()}});
  }
  requests_.at(id).points[ChoiceOf(sequence)] = *std::move(point);
  scheduler_.Hold(sequence, false);
}

void Engine::Retire() {
  auto [result, seconds] = executor_.Wait();
  const scheduler::Step step = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (absl::IsUnavailable(result.status())) device_lost_ = true;
  if (result.ok() && !options_.cost) cost_.Learn(step.batch, seconds);
  const std::vector<int32_t> tokens = TokensDrawn(step, result);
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
    Advance(event, step.batch.key_lengths[i]);
    Follow(outputs[i]);
    for (kernels::SampledToken& sampled : outputs[i].accepted) {
      events.push_back({.request = event.request,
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
  PublishState(/*waiting_for_step=*/false);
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
    event = {
        .request = RequestOf(sequence), .status = result.status(), .choice = ChoiceOf(sequence)};
    if (!result.ok()) continue;
    const int32_t rejected = step.drafted[i] - step.Accepted(i, tokens);
    event.status =
        CheckStored(*result, {step.batch.cu_seqlens[i], step.batch.cu_seqlens[i + 1] - rejected});
    if (pooled < step.pooled.size() && step.pooled[pooled] == sequence) {
      event.vector = std::move(result->vectors[pooled++]);
      event.status.Update(CheckVector(event.vector, event.choice));
    }
    if (!scheduler_.Contains(sequence)) continue;
    const EngineRequest& request = requests_.at(event.request).request;
    const int32_t end = step.cu_outputs[i + 1] - rejected;
    for (int32_t output = step.cu_outputs[i]; output < end; ++output) {
      kernels::SampledToken& sampled = result->sampled[output];
      if (IsScored(request, step.batch.positions[step.batch.output_rows[output]] + 1)) {
        event.status.Update(CheckScored(sampled));
        event.scored.push_back(std::move(sampled));
      } else if (output + 1 < end && !Stops(request, sampled)) {
        outputs[i].accepted.push_back(std::move(sampled));
      } else {
        event.status.Update(CheckDrawn(sampled));
        event.sampled = std::move(sampled);
        break;
      }
    }
  }
  return outputs;
}

// Completes the event of a choice whose step has committed and ended at position `computed`, and
// moves its request on.
void Engine::Advance(Event& event, int32_t computed) {
  const scheduler::SequenceId sequence = SequenceOf(event.request, event.choice);
  Active& active = requests_.at(event.request);
  event.cached_tokens = active.cached_tokens;
  event.started = active.started.value_or(Clock::time_point());
  if (!scheduler_.Contains(sequence)) event.finish = FinishReason::kLength;
  if (Stops(active.request, event.sampled)) event.finish = FinishReason::kStop;
  if (computed >= std::ssize(active.request.prompt)) active.prompt_ready = true;
  event.finish == FinishReason::kNotYet ? AddChoices(event.request, active) : EndChoice(sequence);
}

// The first choice goes alone until the prompt's pages are there for the others to find.
bool Engine::MayAddChoice(const Active& active) const {
  const EngineRequest& request = active.request;
  if (active.added == request.choices) return false;
  if (active.live == 0) return true;
  if (!active.prompt_ready) return false;
  return request.inputs.empty() || (active.live < kWindowSteps * options_.scheduler.max_sequences &&
                                    active.live_tokens < kWindowSteps * options_.batch_tokens &&
                                    active.live * std::ssize(request.prompt) < kMaxCopiedTokens);
}

void Engine::AddChoices(RequestId id, Active& active) {
  for (; MayAddChoice(active); ++active.added, ++active.live) {
    scheduler_.Add(SequenceOf(id, active.added), SpecOf(id, active.request, active.added));
    active.live_tokens += InputTokens(active.request, active.added);
  }
}

void Engine::EndChoice(scheduler::SequenceId sequence) {
  scheduler_.Cancel(sequence);
  const RequestId id = RequestOf(sequence);
  Active& active = requests_.at(id);
  --active.live;
  active.live_tokens -= InputTokens(active.request, ChoiceOf(sequence));
  AddChoices(id, active);
  if (active.live == 0) Drop(id);
}

void Engine::Drop(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  for (int32_t choice = 0; choice < found->second.added; ++choice) {
    scheduler_.Cancel(SequenceOf(id, choice));
  }
  requests_.erase(found);
  // What a request shared within itself is of no use to any other.
  if (!options_.scheduler.prefix_cache && requests_.empty()) scheduler_.ClearPrefixCache();
}

void Engine::PublishState(bool waiting_for_step) {
  const std::scoped_lock lock(mutex_);
  stats_ = scheduler_.Stats();
  waiting_since_ = waiting_for_step ? std::optional(Clock::now()) : std::nullopt;
}

}  // namespace sardine::engine
