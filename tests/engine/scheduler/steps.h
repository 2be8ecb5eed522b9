// Runs a scheduler with no model.
#pragma once

#include <map>
#include <numeric>
#include <vector>

#include "engine/scheduler/scheduler.h"

namespace sardine::scheduler {

using Shares = std::map<SequenceId, int>;

inline std::vector<int32_t> Prompt(int length, int32_t first = 0) {
  std::vector<int32_t> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline Shares SharesOf(const Step& step) {
  Shares shares;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    shares[step.sequences[i]] = step.batch.QueryLength(i);
  }
  return shares;
}

inline void Commit(Scheduler& scheduler, const Step& step) {
  scheduler.Commit(step, std::vector<int32_t>(step.outputs.size(), 9999));
}

inline Shares RunStep(Scheduler& scheduler, int budget, const StepCost& cost = {}) {
  const Step step = scheduler.Schedule(budget, cost);
  if (!step.empty()) Commit(scheduler, step);
  return SharesOf(step);
}

inline std::vector<int32_t> Joined(std::vector<int32_t> start, const std::vector<int32_t>& end) {
  start.insert(start.end(), end.begin(), end.end());
  return start;
}

}  // namespace sardine::scheduler
