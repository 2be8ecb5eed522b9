#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/admission/workload.h"
#include "engine/request.h"
#include "engine/scheduler/scheduler.h"

namespace sardine::engine {

// Each choice is one sequence.
struct ChoiceId {
  RequestId request = 0;
  int32_t part = 0;
  int32_t choice = 0;

  static ChoiceId Of(scheduler::SequenceId sequence) {
    return {sequence / kMaxInputs / kMaxInputs,
            static_cast<int32_t>(sequence / kMaxInputs % kMaxInputs),
            static_cast<int32_t>(sequence % kMaxInputs)};
  }
  static ChoiceId Of(const Event& event) { return {event.request, event.part, event.choice}; }
  scheduler::SequenceId sequence() const {
    return (request * kMaxInputs + part) * kMaxInputs + choice;
  }
};

// A request that the engine has in hand. It hands its sequences to the scheduler a few steps' worth
// at a time, so that their copies of its prompts take little memory.
class ActiveRequest {
 public:
  struct Part {
    EngineRequest request;
    std::shared_ptr<const kernels::Conditioning> conditioning;  // It has taken the insets.
    std::shared_ptr<const kernels::SamplingParams> scoring;
    std::vector<Constraint::Ptr> points;  // By choice, after its last token. None if it is free.
    int32_t cached_tokens = 0;
    int32_t added = 0;          // Choices given to the scheduler so far.
    int32_t live = 0;           // Those of them that have not ended.
    int64_t live_tokens = 0;    // Of their inputs.
    bool prompt_ready = false;  // Whether the other choices have no reason to wait for the first.
  };

  // `scheduler` must outlive it.
  ActiveRequest(RequestId id, std::vector<EngineRequest> parts, Sender sender,
                scheduler::Scheduler& scheduler, int32_t batch_tokens);
  ActiveRequest(const ActiveRequest&) = delete;
  ActiveRequest& operator=(const ActiveRequest&) = delete;
  // Cancels the sequences that are left.
  ~ActiveRequest();

  const Sender& sender() const { return sender_; }
  Part& part(int32_t index) { return parts_[index]; }
  const Part& part(int32_t index) const { return parts_[index]; }
  const std::optional<Clock::time_point>& started() const { return started_; }
  bool done() const { return open_choices_ == 0 && opened_ == std::ssize(parts_); }

  // What it asks for, less what the prefix cache has. `earlier` is a request in hand, or null: what
  // their prompts have in common will be in the cache too.
  admission::Workload Measure(const ActiveRequest* earlier) const;

  // Gives the scheduler its first sequences.
  void Begin() { OpenParts(); }
  // One of its sequences is in a step.
  void NoteStep(Clock::time_point now);
  // A choice has computed up to `position`. Gives Event's prompt_tokens.
  int32_t NoteComputed(ChoiceId id, int32_t position);
  void EndChoice(ChoiceId id);

 private:
  void OpenParts();
  void AddChoices(int32_t index);
  bool MayAddChoice(const Part& part) const;

  const RequestId id_;
  const Sender sender_;
  scheduler::Scheduler& scheduler_;
  const int32_t batch_tokens_;
  std::vector<Part> parts_;
  int32_t opened_ = 0;        // Parts that have given the scheduler a sequence.
  int64_t open_choices_ = 0;  // Theirs that have not ended.
  int64_t open_tokens_ = 0;   // Of those choices' prompts.
  std::optional<Clock::time_point> started_;
};

}  // namespace sardine::engine
