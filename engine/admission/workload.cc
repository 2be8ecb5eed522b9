#include "engine/admission/workload.h"

#include <algorithm>
#include <vector>

#include "base/integers.h"
#include "engine/scheduler/scheduler.h"

namespace sardine::admission {
namespace {

constexpr size_t kLengthSamples = 64;
constexpr int32_t kFirstGuess = 128;
constexpr int32_t kGrowth = 128;

double PromptSeconds(const Workload& load, const Progress& done, const Capacity& capacity,
                     const scheduler::StepCost& cost) {
  const int64_t left =
      std::min(load.prompt_rows - done.prompt_rows, load.prompt_tokens - done.prompt_tokens);
  if (left <= 0) return 0;
  // As if the prompts had one length.
  const int64_t rows = CeilDiv(load.prompt_rows, load.prompts);
  const int64_t chunk = std::min(left, rows);
  const int64_t start = std::max<int64_t>(0, load.positions / load.prompts - chunk);
  const double each =
      cost.OfChunk(static_cast<int32_t>(start), static_cast<int32_t>(chunk), load.scored);
  return static_cast<double>(left) *
         (each / static_cast<double>(chunk) + cost.OfEmptyStep() / capacity.batch_tokens);
}

}  // namespace

Work WorkLeft(const Workload& load, const Progress& done, int32_t length, const Capacity& capacity,
              const scheduler::StepCost& cost) {
  Work work = {.prompts = PromptSeconds(load, done, capacity, cost)};
  const int64_t choices = load.choices - done.ended;
  const int64_t places = std::clamp<int64_t>(choices, 1, capacity.sequences);
  const int64_t context = load.positions / load.prompts;
  if (choices > 0) {
    // One that outlasts what was expected is taken to go on for half as long again.
    const int64_t made = done.tokens / places;
    const int64_t more = std::max(length - made, std::min(load.most_tokens - made, made / 2));
    const int64_t tokens = places * std::max<int64_t>(0, more) + (choices - places) * length;
    work.steps = static_cast<double>(tokens) / static_cast<double>(places);
    work.each_step = static_cast<double>(places) *
                     cost.OfChunk(static_cast<int32_t>(context + made + more / 2), 1, true);
  }
  work.places = static_cast<double>(places) / capacity.sequences;
  // Others can take from it what it holds beyond one turn.
  const double turn = std::max(1.0 / scheduler::Scheduler::kTurns, 1.0 / capacity.sequences);
  work.room = std::min(work.places, turn);
  if (capacity.positions > 0) {
    // The scheduler gives pages for what a sequence has, and not for what it will grow to.
    const int64_t positions = capacity.state_positions + load.prompt_rows / load.prompts +
                              std::min<int64_t>(length, done.tokens / places + kGrowth);
    work.room = std::max(work.room,
                         static_cast<double>(positions) / static_cast<double>(capacity.positions));
  }
  return work;
}

Pace PaceOf(const Capacity& capacity, const scheduler::StepCost& cost) {
  const double full = cost.OfChunk(0, capacity.batch_tokens, /*outputs=*/false);
  const double step = cost.OfEmptyStep();
  return {.step = step,
          .full_step = step + std::min(full, scheduler::Scheduler::kEfficientStep * step),
          .prompts = capacity.target_gap > 0 ? std::min(full, capacity.target_gap) : full};
}

void LengthHistory::Add(const Workload& load, int32_t length) {
  if (load.least_tokens == load.most_tokens) return;
  samples_.push_back({length, length == load.most_tokens});
  if (samples_.size() > kLengthSamples) samples_.pop_front();
}

// A choice that was cut says something only of those with about as low a limit.
Lengths LengthHistory::Expect(const Workload& load) const {
  std::vector<int32_t> lengths;
  for (const Sample& sample : samples_) {
    if (sample.cut && load.most_tokens / 2 > sample.length) continue;
    lengths.push_back(sample.cut ? load.most_tokens : sample.length);
  }
  if (lengths.empty()) lengths.push_back(kFirstGuess);
  int64_t sum = 0;
  for (int32_t& length : lengths) {
    sum += length = std::clamp(length, load.least_tokens, load.most_tokens);
  }
  const auto high = lengths.begin() + std::ssize(lengths) * 9 / 10;
  std::ranges::nth_element(lengths, high);
  const auto mean = static_cast<int32_t>(CeilDiv(sum, std::ssize(lengths)));
  return {mean, std::max(mean, *high)};
}

}  // namespace sardine::admission
