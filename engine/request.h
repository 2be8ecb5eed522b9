// What the engine takes, and what it reports.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "engine/constraint.h"
#include "engine/scheduler/scheduler.h"
#include "kernels/conditioning.h"
#include "kernels/sampling.h"

namespace sardine::engine {

using RequestId = uint64_t;
using Clock = std::chrono::steady_clock;

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxInputs = 2048;  // And parts.
// The sequences that are in the scheduler each hold a copy of their prompt. No more inputs or parts
// join once a request's copies have this many tokens.
inline constexpr int64_t kMaxCopiedTokens = 1 << 20;

struct EngineInput {
  std::vector<int32_t> tokens;
  int32_t second_segment = scheduler::kNowhere;
};

// A request, or one part of a request that has several prompts. It is already checked: the tokens
// are the model's, and each sequence is as SequenceSpec says.
struct EngineRequest {
  std::vector<int32_t> prompt;                              // What each choice starts with.
  std::shared_ptr<const kernels::SamplingParams> sampling;  // May be null if `pooled`.
  int32_t choices = 1;
  int32_t max_tokens = 1;
  int32_t min_tokens = 0;  // No stop id is drawn before there are this many tokens.
  int32_t priority = 0;    // The same in all parts.
  // None, or what follows the prompt in each choice. In that case max_tokens is 0, and there is no
  // other part.
  std::vector<EngineInput> inputs;
  // Tokens from this position on are scored, those of the prompt in choice 0 alone. They get the
  // logprobs that `scoring` asks for, or if that is null `sampling`.
  int32_t first_scored = scheduler::kNowhere;
  std::shared_ptr<const kernels::SamplingParams> scoring;
  bool pooled = false;  // Whether each choice gives a vector.
  // What each choice's output must fit. Null for anything. The model's EOS ids must be stop ids.
  Constraint::Ptr constraint;
  // The tokens that may be drawn, or null for all. Where the constraint allows none of them, the
  // choice ends if its output is complete, and otherwise the request fails.
  std::shared_ptr<const kernels::TokenMask> allowed;
  // Whether its sender may end a choice early, as it does at a stop string.
  bool may_be_cut = false;
  // None, or for each choice the tokens that it is expected to start with. Those that are right
  // cost as little as a prompt's, and like any draft they cannot change the answer.
  std::vector<std::vector<int32_t>> expected;
  std::vector<kernels::Inset> insets;  // The pictures in `prompt`, by rising position.
};

// Who waits for a request, and for how long.
struct Sender {
  uint64_t tenant = 0;            // As SequenceSpec's.
  uint64_t cache_scope = 0;       // As SequenceSpec's scope.
  kernels::Conditioning variant;  // The weights that are to answer. Its insets are not read.
  Clock::time_point arrived = Clock::now();
  // After this the answer is of no use, so one that is expected later is refused.
  Clock::time_point deadline = Clock::time_point::max();
  // If the request has been in no step by then, it fails as overdue.
  Clock::time_point start_by = Clock::time_point::max();
  bool streams = false;  // Whether the client gets each token as it comes.
  // Called on the engine's thread, when the request is first in a step. It may be null.
  std::function<void(Clock::time_point)> on_start;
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
  bool overdue = false;  // Whether it failed because it had not started in time.
  int32_t part = 0;
  int32_t choice = 0;
  std::vector<kernels::SampledToken> scored;  // The next of the tokens that were to be scored.
  kernels::SampledToken sampled;              // A new token, unless it is kNoToken.
  std::vector<float> vector;
  FinishReason finish = FinishReason::kNotYet;
  // The length of a prompt or input that this step completed. What choices share counts once.
  int32_t prompt_tokens = 0;
  int32_t cached_tokens = 0;  // Of the part's prompt.
  Clock::time_point started;  // When the request was first in a step.
};

}  // namespace sardine::engine
