#include "engine/engine.h"

#include <algorithm>

#include "kernels/base/status.h"

namespace sardine {
namespace {

// Planning ahead saves the gap between two steps, and makes a new request wait for one step more.
// That pays behind a decode step or a short one, and not behind a long prefill.
constexpr int kShortStepTokens = 64;

SequenceId SequenceOf(RequestId id, int32_t choice) { return id * kMaxChoices + choice; }
RequestId RequestOf(SequenceId sequence) { return sequence / kMaxChoices; }
int32_t ChoiceOf(SequenceId sequence) { return static_cast<int32_t>(sequence % kMaxChoices); }

absl::Status NoTokenError() {
  return absl::InternalError(
      "no token can be drawn: the model's logits are not finite (if its keys or values overflow "
      "f16, use --kv-dtype bf16), or the request rules out every token");
}

}  // namespace

Engine::Engine(const EngineOptions& options, Executor::Forward forward, Sink sink)
    : options_(options),
      sink_(std::move(sink)),
      scheduler_(options.scheduler),
      executor_(std::move(forward)),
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
  SARDINE_CHECK(request.choices >= 1 && request.choices <= kMaxChoices);
  Post([this, id, request = std::move(request)]() mutable {
    // The other choices follow with the first token, when the prompt is in the prefix cache.
    AddChoices(id, requests_[id] = {.request = std::move(request)}, 1);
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

void Engine::ClearPrefixCache(std::function<void()> done) {
  Post([this, done = std::move(done)] {
    scheduler_.ClearPrefixCache();
    PublishState(/*waiting_for_step=*/false);
    done();
  });
}

SchedulerStats Engine::Stats() const {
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
  while (RunCommands()) {
    while (MayLaunch() && Launch()) {
    }
    PublishState(/*waiting_for_step=*/!in_flight_.empty());
    if (!in_flight_.empty()) Retire();
  }
}

// Sleeps while there is nothing to do. False when it is time to stop.
bool Engine::RunCommands() {
  std::vector<std::function<void()>> commands;
  {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] {
      return stopping_ || !commands_.empty() || !requests_.empty() || !in_flight_.empty();
    });
    if (stopping_) return false;
    commands.swap(commands_);
  }
  for (const auto& command : commands) command();
  return true;
}

bool Engine::MayLaunch() const {
  if (in_flight_.empty()) return true;
  const Batch& running = in_flight_.front().batch;
  return options_.plan_ahead && in_flight_.size() == 1 &&
         running.rows() <= std::max(kShortStepTokens, running.sequences());
}

bool Engine::Launch() {
  Step step = scheduler_.Schedule(options_.batch_tokens);
  if (step.empty()) return false;
  const Clock::time_point now = Clock::now();
  for (const SequenceId sequence : step.sequences) {
    Active& active = requests_.at(RequestOf(sequence));
    active.started = active.started.value_or(now);
  }
  std::vector<Draw> draws;
  for (const SequenceId sequence : step.outputs) {
    Active& active = requests_.at(RequestOf(sequence));
    if (ChoiceOf(sequence) == 0) active.cached_tokens = scheduler_.CachedTokens(sequence);
    const EngineRequest& request = active.request;
    const std::span<const int32_t> tokens = scheduler_.Tokens(sequence);
    const auto position = static_cast<int32_t>(tokens.size()) - 1;
    const auto prompt_length = static_cast<int32_t>(request.prompt.size());
    Draw& draw = draws.emplace_back(Draw{.params = request.sampling,
                                         .choice = static_cast<uint32_t>(ChoiceOf(sequence)),
                                         .position = position,
                                         .vocabulary = options_.vocabulary,
                                         .may_stop = position - prompt_length >= request.min_tokens,
                                         .prompt_length = prompt_length});
    if (request.sampling->NeedsHistory()) draw.history.assign(tokens.begin(), tokens.end() - 1);
  }
  executor_.Submit(step.batch, std::move(draws));
  in_flight_.push_back(std::move(step));
  return true;
}

void Engine::Retire() {
  Executor::Result result = executor_.Wait();
  const Step step = std::move(in_flight_.front());
  in_flight_.pop_front();

  // What failed goes before the commit, so that nothing of it reaches the prefix cache.
  std::vector<Event> events;
  const auto fail = [&](SequenceId sequence, const absl::Status& status) {
    if (!scheduler_.Contains(sequence)) return;
    Drop(RequestOf(sequence));
    events.push_back({.request = RequestOf(sequence), .status = status});
  };
  std::vector<int32_t> tokens(step.outputs.size(), kNoToken);
  if (result.ok()) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = result->sampled[i].token;
      if (tokens[i] == kNoToken) fail(step.outputs[i], NoTokenError());
    }
  } else {
    if (absl::IsUnavailable(result.status())) device_lost_ = true;
    for (const SequenceId sequence : step.sequences) fail(sequence, result.status());
  }
  std::vector<size_t> wanted;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (scheduler_.Contains(step.outputs[i])) wanted.push_back(i);
  }
  scheduler_.Commit(step, tokens);
  for (const size_t i : wanted) {
    const int32_t length = step.batch.positions[step.batch.output_rows[i]] + 2;
    events.push_back(Report(step.outputs[i], std::move(result->sampled[i]), length));
  }
  PublishState(/*waiting_for_step=*/false);
  if (!events.empty()) sink_(std::move(events));
}

// `length` counts the prompt and the new token.
Event Engine::Report(SequenceId sequence, Sampled sampled, int32_t length) {
  const RequestId id = RequestOf(sequence);
  Active& active = requests_.at(id);
  const EngineRequest& request = active.request;
  AddChoices(id, active, request.choices - active.added);

  Event event = {.request = id,
                 .choice = ChoiceOf(sequence),
                 .sampled = std::move(sampled),
                 .cached_tokens = active.cached_tokens,
                 .started = active.started.value_or(Clock::time_point())};
  const std::vector<int32_t>& stop_ids = request.sampling->stop_ids;
  if (std::find(stop_ids.begin(), stop_ids.end(), event.sampled.token) != stop_ids.end()) {
    event.finish = Finish::kStop;
  } else if (length == std::ssize(request.prompt) + request.max_tokens) {
    event.finish = Finish::kLength;
  }
  if (event.finish != Finish::kNotYet) EndChoice(sequence);
  return event;
}

void Engine::AddChoices(RequestId id, Active& active, int32_t count) {
  const EngineRequest& request = active.request;
  for (int32_t i = 0; i < count; ++i, ++active.added, ++active.live) {
    scheduler_.Add(SequenceOf(id, active.added), request.prompt, request.max_tokens,
                   request.priority);
  }
}

void Engine::EndChoice(SequenceId sequence) {
  scheduler_.Cancel(sequence);
  if (--requests_.at(RequestOf(sequence)).live == 0) requests_.erase(RequestOf(sequence));
}

void Engine::Drop(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  for (int32_t choice = 0; choice < found->second.added; ++choice) {
    scheduler_.Cancel(SequenceOf(id, choice));
  }
  requests_.erase(found);
}

void Engine::PublishState(bool waiting_for_step) {
  const std::scoped_lock lock(mutex_);
  stats_ = scheduler_.Stats();
  waiting_since_ = waiting_for_step ? std::optional(Clock::now()) : std::nullopt;
}

}  // namespace sardine
