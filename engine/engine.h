// The step loop: it takes requests as token ids, has the scheduler pack them and the executor run
// them, and reports tokens, logprobs and vectors as events. It knows nothing of text or of any
// protocol.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "engine/constraint.h"
#include "engine/executor.h"
#include "engine/scheduler/scheduler.h"
#include "kernels/sampling.h"

namespace sardine::engine {

using RequestId = uint64_t;
using Clock = std::chrono::steady_clock;

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxInputs = 2048;
// The inputs that are in the scheduler each hold a copy of their request's prompt. No more join
// once a request's copies have this many tokens.
inline constexpr int64_t kMaxCopiedTokens = 1 << 20;

struct EngineInput {
  std::vector<int32_t> tokens;
  int32_t second_segment = scheduler::kNowhere;
};

// Already checked: the tokens are the model's, and each sequence is as SequenceSpec says.
struct EngineRequest {
  std::vector<int32_t> prompt;                              // What each choice starts with.
  std::shared_ptr<const kernels::SamplingParams> sampling;  // May be null if `pooled`.
  int32_t choices = 1;
  int32_t max_tokens = 1;
  int32_t min_tokens = 0;  // No stop id is drawn before there are this many tokens.
  int32_t priority = 0;
  // None, or what follows the prompt in each choice. In that case max_tokens is 0.
  std::vector<EngineInput> inputs;
  // Tokens from this position on are scored, those of the prompt in choice 0 alone. `sampling` must
  // ask for logprobs.
  int32_t first_scored = scheduler::kNowhere;
  bool pooled = false;       // Whether each choice gives a vector.
  uint64_t cache_scope = 0;  // As SequenceSpec's scope.
  uint64_t tenant = 0;       // As SequenceSpec's.
  // If it has been in no step by then, it fails as DeadlineExceeded.
  Clock::time_point start_by = Clock::time_point::max();
  // What each choice's output must fit. Null for anything. The model's EOS ids must be stop ids.
  Constraint::Ptr constraint;
  // Runs a constraint's slow work on another thread, and none once the engine is being destroyed.
  // Only the choice that needs it waits.
  std::function<void(std::function<void()>)> offload;
};

enum class FinishReason { kNotYet, kStop, kLength };

// What one step did for one choice, or the failure of a whole request. A step that gives a choice
// several new tokens has an event for each.
struct Event {
  RequestId request = 0;
  absl::Status status;
  int32_t choice = 0;
  std::vector<kernels::SampledToken> scored;  // The next of the tokens that were to be scored.
  kernels::SampledToken sampled;              // A new token, unless it is kNoToken.
  std::vector<float> vector;
  FinishReason finish = FinishReason::kNotYet;
  int32_t cached_tokens = 0;  // Of the request's prompt.
  Clock::time_point started;  // When the request was first in a step.
};

struct EngineOptions {
  scheduler::SchedulerOptions scheduler;
  int32_t batch_tokens = 0;
  int32_t vocabulary = 0;  // Ids from here on are never drawn.
  bool plan_ahead = true;
  // Behind a step that should take more seconds than this, the next is not planned. 0 for no limit.
  double longest_overlapped = 0;
  std::optional<scheduler::StepCost> cost;  // By default it is learned from the steps.
  std::function<void()> await_turn;         // As Executor takes it.
};

// All methods are thread-safe, and take effect in the order of the calls, between two steps.
class Engine {
 public:
  // Gets the events of a step, on the engine's thread. It must not block.
  using Sink = std::function<void(std::vector<Event>)>;

  Engine(const EngineOptions& options, Executor::Forward forward, Sink sink);
  // Drops the requests that are left.
  ~Engine();

  // `id` is new, and below 2^53.
  void Submit(RequestId id, EngineRequest request);

  // Both accept what has ended already. Events that are on their way may still arrive.
  void Cancel(RequestId id);
  void CancelChoice(RequestId id, int32_t choice);

  // Of one tenant's pages, or of all. Calls `done` on the engine's thread.
  void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant = {});

  // These never wait for a step.
  scheduler::SchedulerStats Stats() const;
  // How long the engine has been waiting for the running step. Zero when it is idle.
  Clock::duration StepAge() const;
  // Whether a step has failed as Unavailable, after which none can succeed.
  bool DeviceLost() const { return device_lost_; }

 private:
  struct Active {
    EngineRequest request;
    int32_t added = 0;          // Choices given to the scheduler so far.
    int32_t live = 0;           // Those of them that have not ended.
    int64_t live_tokens = 0;    // Of their inputs.
    bool prompt_ready = false;  // Whether the other choices have no reason to wait for the first.
    int32_t cached_tokens = 0;
    std::optional<Clock::time_point> started;
    std::shared_ptr<const kernels::SamplingParams> scoring;
    std::vector<Constraint::Ptr> points;  // By choice, after its last token. None if it is free.
  };

  struct StepOutput {
    Event event;
    std::vector<kernels::SampledToken> accepted;  // New tokens that come before the event's.
  };

  void Post(std::function<void()> command);
  void Run();
  bool RunCommands(bool may_sleep);
  void DropOverdue();
  bool MayLaunch() const;
  bool Launch();
  kernels::SamplingRequest SamplingRequestFor(scheduler::SequenceId sequence, const Active& active,
                                              int32_t position) const;
  void Restrict(scheduler::SequenceId sequence, const Active& active,
                std::span<kernels::SamplingRequest> rows) const;
  void Follow(const StepOutput& output);
  void Resume(scheduler::SequenceId sequence, absl::StatusOr<Constraint::Ptr> point);
  void Retire();
  std::vector<StepOutput> OutputsOf(const scheduler::Step& step, Executor::Result result,
                                    std::span<const int32_t> tokens) const;
  void Advance(Event& event, int32_t computed);
  bool MayAddChoice(const Active& active) const;
  void AddChoices(RequestId id, Active& active);
  void EndChoice(scheduler::SequenceId sequence);
  void Drop(RequestId id);
  void PublishState(bool waiting_for_step);

  const EngineOptions options_;
  const Sink sink_;

  // The engine thread's own.
  scheduler::Scheduler scheduler_;
  scheduler::StepCost cost_;
  std::map<RequestId, Active> requests_;
  std::deque<scheduler::Step> in_flight_;
  bool last_step_restricted_ = false;
  Executor executor_;
  Clock::time_point first_due_ = Clock::time_point::max();  // No request is overdue before this.

  std::atomic<bool> device_lost_ = false;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable wake_;
  std::vector<std::function<void()>> commands_;
  bool stopping_ = false;
  scheduler::SchedulerStats stats_;
  std::optional<Clock::time_point> waiting_since_;
  std::thread thread_;
};

}  // namespace sardine::engine
