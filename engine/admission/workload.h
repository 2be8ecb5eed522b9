// From a request's size in tokens to the time that it will take.
#pragma once

#include <cstdint>
#include <deque>

#include "engine/admission/forecast.h"
#include "engine/scheduler/step_cost.h"

namespace sardine::admission {

// What a request asks for.
struct Workload {
  int64_t prompts = 0;        // Or inputs.
  int64_t prompt_tokens = 0;  // Of them all. What inputs share counts once.
  int64_t prompt_rows = 0;    // Those of the tokens that are not cached.
  int64_t positions = 0;      // As the tokens, with what inputs share counted for each.
  bool scored = false;
  int64_t choices = 0;  // That generate.
  // Of each of them.
  int32_t least_tokens = 0;
  int32_t most_tokens = 0;
};

// How much of that is done.
struct Progress {
  int64_t prompt_rows = 0;
  int64_t prompt_tokens = 0;  // Of the prompts that are complete.
  int64_t ended = 0;          // Choices.
  int64_t tokens = 0;         // Of the choices that have not ended.
};

// The limits that the scheduler works in.
struct Capacity {
  int32_t sequences = 0;
  int64_t positions = 0;  // In the KV cache. 0 if there is none.
  int32_t batch_tokens = 0;
  double target_gap = 0;
  int64_t state_positions = 0;  // What a sequence's recurrent state takes of those positions.
};

// What is left of a request whose choices are expected to have `length` tokens each.
Work WorkLeft(const Workload& load, const Progress& done, int32_t length, const Capacity& capacity,
              const scheduler::StepCost& cost);

Pace PaceOf(const Capacity& capacity, const scheduler::StepCost& cost);

struct Lengths {
  int32_t mean = 0;
  int32_t high = 0;  // Nine in ten are no longer.
};

// Expects of new choices the lengths that recent ones had.
class LengthHistory {
 public:
  void Add(const Workload& load, int32_t length);
  Lengths Expect(const Workload& load) const;

 private:
  struct Sample {
    int32_t length = 0;
    bool cut = false;  // By its limit.
  };

  std::deque<Sample> samples_;
};

}  // namespace sardine::admission
