// The step loop: it takes requests as token ids, has the scheduler pack them and the executor run
// them, and reports tokens, logprobs and vectors as events. It knows nothing of text or of any
// protocol.
#pragma once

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

#include "engine/active_request.h"
#include "engine/admission/admission.h"
#include "engine/executor.h"
#include "engine/request.h"
#include "engine/scheduler/scheduler.h"
#include "engine/step_history.h"

namespace sardine::engine {

struct EngineOptions {
  scheduler::SchedulerOptions scheduler;
  int32_t batch_tokens = 0;
  int32_t vocabulary = 0;  // Ids from here on are never drawn.
  bool plan_ahead = true;
  // Behind a step that should take more seconds than this, the next is not planned. 0 for no limit.
  double longest_overlapped = 0;
  std::optional<scheduler::StepCost> cost;  // By default it is learned from the steps.
  StepTurns turns;
  // For a device with several models. It hears what this one does, before each step and when it
  // has none, and gives the `shared_gap` of Scheduler::Schedule. It must not block.
  std::function<double(scheduler::Activity)> share_gap;
};

// All methods are thread-safe, and take effect in the order of the calls. None waits for a step.
class Engine {
 public:
  // Gets the events of a step, on the engine's thread. It must not block.
  using Sink = std::function<void(std::vector<Event>)>;

  Engine(const EngineOptions& options, StepModel model, Sink sink);
  // Drops the requests that are left.
  ~Engine();

  // `id` is new, and below 2^42. A request that would miss its deadline fails at once.
  void Submit(RequestId id, std::vector<EngineRequest> parts, Sender sender = {});

  // Both accept what has ended already. Events that are on their way may still arrive.
  void Cancel(RequestId id, admission::Ending why = admission::Ending::kFailed);
  void CancelChoice(ChoiceId id);

  // Of one tenant's pages, or of all. Calls `done` on the engine's thread.
  void ClearPrefixCache(std::function<void()> done, std::optional<uint64_t> tenant = {});

  scheduler::SchedulerStats Stats() const;
  const StepHistory& steps() const { return steps_; }
  // How long the engine has been waiting for the running step. Zero when it is idle.
  Clock::duration StepAge() const;

  // No step can succeed any more. All requests, and all later ones, fail as Unavailable with this
  // reason, even if the running step never ends. A step that fails as Unavailable has the same
  // effect. Only the first reason counts.
  void LoseDevice(const absl::Status& why);
  // That error, or OK.
  absl::Status DeviceLost() const;

 private:
  struct StepOutput {
    Event event;
    std::vector<kernels::SampledToken> accepted;  // New tokens that come before the event's.
  };

  struct InFlight {
    scheduler::Step step;
    Clock::time_point launched;
    std::vector<StepPiece> pieces;  // One for each sequence.
  };

  void Post(std::function<void()> command);
  void Run();
  bool Await(std::optional<Executor::Outcome>& outcome);
  void Accept(RequestId id, std::vector<EngineRequest> parts, const Sender& sender);
  void DropOverdue();
  void FailAll();
  bool MayLaunch() const;
  bool Launch();
  kernels::SamplingRequest SamplingRequestFor(scheduler::SequenceId sequence,
                                              int32_t position) const;
  void Restrict(scheduler::SequenceId sequence, std::span<kernels::SamplingRequest> rows) const;
  void Follow(const StepOutput& output);
  void Resume(scheduler::SequenceId sequence, absl::StatusOr<Constraint::Ptr> point);
  void OfferForced(scheduler::SequenceId sequence, const Constraint& point);
  void Retire(Executor::Outcome outcome);
  void Learn(const InFlight& retired, double seconds, const kernels::Proposals& proposals);
  std::vector<StepOutput> OutputsOf(const scheduler::Step& step, Executor::Result result,
                                    std::span<const int32_t> tokens) const;
  void Advance(StepOutput& output, const kernels::Batch& batch, int index);
  void EndChoice(ChoiceId id, int32_t length);
  void Drop(RequestId id, admission::Ending why = admission::Ending::kFailed);
  const ActiveRequest::Part& PartOf(scheduler::SequenceId sequence) const;
  void PublishState(bool step_begins);

  const EngineOptions options_;
  const Sink sink_;

  // The engine thread's own.
  scheduler::Scheduler scheduler_;
  scheduler::StepCost cost_;
  admission::Admission admission_;
  std::map<RequestId, ActiveRequest> requests_;
  std::deque<InFlight> in_flight_;
  Clock::time_point last_retired_;
  bool last_step_restricted_ = false;
  Clock::time_point first_due_ = Clock::time_point::max();  // No request is overdue before this.

  StepHistory steps_;

  mutable std::mutex mutex_;  // Guards the members down to the threads.
  std::condition_variable wake_;
  std::vector<std::function<void()>> commands_;
  std::deque<Executor::Outcome> outcomes_;
  bool stopping_ = false;
  absl::Status lost_;
  scheduler::SchedulerStats stats_;
  std::optional<Clock::time_point> waiting_since_;

  Executor executor_;
  std::thread thread_;
};

}  // namespace sardine::engine
