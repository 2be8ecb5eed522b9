// The scheduler against a model made of integers. The model keeps a hash of each prefix in the KV
// pages and reads all of them back, so a page that is lost, stale, shared by mistake or read before
// it is written changes a token.
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <random>

#include "engine/scheduler/scheduler.h"

namespace sardine {
namespace {

constexpr int kRequests = 100000;
constexpr int kPages = 24;
constexpr int32_t kEos = 0;

uint64_t Mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15;
  return state ^ (state >> 29);
}

int32_t TokenAfter(uint64_t state) { return static_cast<int32_t>((state >> 20) % 200); }

std::vector<int32_t> SoloOutput(const std::vector<int32_t>& prompt, size_t max_tokens) {
  uint64_t state = 1;
  const auto feed = [&](int32_t token) { state = Mix(state, Mix(state + 1, token)); };
  for (const int32_t token : prompt) feed(token);
  std::vector<int32_t> output;
  do {
    feed(output.emplace_back(TokenAfter(state)));
  } while (output.size() < max_tokens && output.back() != kEos);
  return output;
}

class PagedModel {
 public:
  // As a real backend does, it stores for every sequence before any reads its whole context.
  std::vector<int32_t> Run(const Batch& batch) {
    for (int i = 0; i < batch.sequences(); ++i) {
      uint64_t state = StateBefore(batch, i, batch.positions[batch.cu_seqlens[i]]);
      for (int row = batch.cu_seqlens[i]; row < batch.cu_seqlens[i + 1]; ++row) {
        const int32_t token = batch.tokens[row];
        const uint64_t key =
            Mix(state + 1, IsPlaceholder(token) ? drawn_.at(OutputOf(token)) : token);
        state = Mix(state, Slot(batch, i, batch.positions[row]) = key);
      }
    }
    drawn_.clear();
    int i = 0;
    for (const int row : batch.output_rows) {
      while (batch.cu_seqlens[i + 1] <= row) ++i;
      drawn_.push_back(TokenAfter(StateBefore(batch, i, batch.key_lengths[i])));
    }
    return drawn_;
  }

 private:
  uint64_t& Slot(const Batch& batch, int sequence, int position) {
    return slots_.at(batch.pages[batch.cu_pages[sequence] + position / kPageTokens] * kPageTokens +
                     position % kPageTokens);
  }

  uint64_t StateBefore(const Batch& batch, int sequence, int end) {
    uint64_t state = 1;
    for (int position = 0; position < end; ++position) {
      state = Mix(state, Slot(batch, sequence, position));
    }
    return state;
  }

  std::vector<uint64_t> slots_ = std::vector<uint64_t>(kPages * kPageTokens);
  std::vector<int32_t> drawn_;
};

class Simulation : public testing::TestWithParam<bool> {
 protected:
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }

  // Prompts are starts of a few texts, half of them with an ending of their own.
  void Arrive() {
    const int text = Below(5);
    std::vector<int32_t> prompt(1 + Below(Below(20) == 0 ? 300 : 70));
    for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = TokenAfter(Mix(text + 1, i));
    for (int own = Below(2) * Below(20); own > 0; --own) prompt.push_back(Below(200));
    const int max_tokens = 1 + Below(64);
    const std::vector<int32_t> solo = SoloOutput(prompt, max_tokens);
    expected_[arrived_].assign(solo.begin(), solo.end());
    scheduler_.Add(arrived_++, std::move(prompt), max_tokens, Below(8) == 0 ? Below(3) - 1 : 0);
  }

  void CancelOne() {
    const auto victim = std::next(expected_.begin(), Below(expected_.size()));
    scheduler_.Cancel(victim->first);
    expected_.erase(victim);
    ++cancelled_;
  }

  void Retire() {
    const Step& step = in_flight_.front();
    const std::vector<int32_t> tokens = model_.Run(step.batch);
    scheduler_.Commit(step, tokens);
    for (size_t i = 0; i < tokens.size(); ++i) {
      const auto request = expected_.find(step.outputs[i]);
      if (request == expected_.end()) continue;
      ASSERT_EQ(tokens[i], request->second.front()) << "request " << request->first;
      request->second.pop_front();
      if (!request->second.empty()) continue;
      if (tokens[i] == kEos) scheduler_.Cancel(request->first);
      ASSERT_FALSE(scheduler_.Contains(request->first));
      expected_.erase(request);
      ++finished_;
    }
    in_flight_.pop_front();
  }

  std::mt19937 random_{11};
  Scheduler scheduler_{{.pages = kPages, .max_sequences = 12}};
  PagedModel model_;
  std::deque<Step> in_flight_;
  std::map<SequenceId, std::deque<int32_t>> expected_;  // The tokens still to come.
  SequenceId arrived_ = 0;
  int finished_ = 0;
  int cancelled_ = 0;
};

TEST_P(Simulation, EveryRequestGetsItsSoloOutputAndNoPageIsLost) {
  const size_t depth = GetParam() ? 2 : 1;
  int64_t planned_ahead = 0;
  while (arrived_ < kRequests || !expected_.empty() || !in_flight_.empty()) {
    while (arrived_ < kRequests && expected_.size() < 20 && Below(5) < 2) Arrive();
    if (!expected_.empty() && Below(20) == 0) CancelOne();
    if (Below(5000) == 0) scheduler_.ClearPrefixCache();
    const int budget = 1 + Below(64);
    Step step = scheduler_.Schedule(budget);
    ASSERT_LE(step.batch.rows(), budget);
    const bool stalled = step.empty();
    ASSERT_FALSE(stalled && in_flight_.empty() && !expected_.empty());
    if (!stalled) in_flight_.push_back(std::move(step));
    planned_ahead += in_flight_.size() == 2 ? 1 : 0;
    if (in_flight_.size() == depth || (stalled && !in_flight_.empty())) Retire();
    if (HasFatalFailure()) return;
  }
  const SchedulerStats stats = scheduler_.Stats();
  EXPECT_EQ(finished_ + cancelled_, kRequests);
  EXPECT_EQ(stats.pages_in_use + stats.waiting + stats.running, 0);
  // The run is only worth something if it met the hard cases.
  EXPECT_GT(cancelled_, 5000);
  EXPECT_GT(stats.preemptions, 1000);
  EXPECT_GT(stats.cached_tokens, 100000);
  EXPECT_EQ(planned_ahead > stats.steps / 2, GetParam());

  // Every page can still be handed out.
  scheduler_.Add(kRequests, std::vector<int32_t>(kPages * kPageTokens - 1, 500), 1, 0);
  EXPECT_EQ(scheduler_.Schedule(1000).batch.pages.size(), kPages);
}

INSTANTIATE_TEST_SUITE_P(PlanningAhead, Simulation, testing::Bool());

}  // namespace
}  // namespace sardine
