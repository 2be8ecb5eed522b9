#include "engine/scheduler/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <numeric>

namespace sardine {
namespace {

using ::testing::ElementsAre;
using Shares = std::map<SequenceId, int>;

std::vector<int32_t> Prompt(int length, int32_t first = 0) {
  std::vector<int32_t> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Shares SharesOf(const Step& step) {
  Shares shares;
  for (int i = 0; i < step.batch.sequences(); ++i) {
    shares[step.sequences[i]] = step.batch.QueryLength(i);
  }
  return shares;
}

void Commit(Scheduler& scheduler, const Step& step) {
  scheduler.Commit(step, std::vector<int32_t>(step.outputs.size(), 9999));
}

Shares RunStep(Scheduler& scheduler, int budget) {
  const Step step = scheduler.Schedule(budget);
  if (!step.empty()) Commit(scheduler, step);
  return SharesOf(step);
}

TEST(Scheduler, PacksWithoutPaddingAndRestartsPositions) {
  Scheduler scheduler({.pages = 8, .max_sequences = 4});
  scheduler.Add(1, {{7, 8, 9}, 2});
  scheduler.Add(2, {{5}, 2});
  const Step step = scheduler.Schedule(16);
  EXPECT_THAT(step.batch.tokens, ElementsAre(5, 7, 8, 9));
  EXPECT_THAT(step.batch.positions, ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(step.batch.cu_seqlens, ElementsAre(0, 1, 4));
  EXPECT_THAT(step.batch.output_rows, ElementsAre(0, 3));
  EXPECT_EQ(scheduler.Stats().padding_avoided, 2);
}

TEST(Scheduler, DecodesGoFirstAndALongPromptDoesNotHoldUpAShortOne) {
  Scheduler scheduler({.pages = 100, .max_sequences = 4});
  scheduler.Add(1, {Prompt(3), 9});
  RunStep(scheduler, 32);
  scheduler.Add(2, {Prompt(500, 1000), 1});
  EXPECT_EQ(RunStep(scheduler, 32), (Shares{{1, 1}, {2, 31}}));
  scheduler.Add(3, {Prompt(10, 2000), 1});
  EXPECT_EQ(RunStep(scheduler, 32), (Shares{{1, 1}, {2, 21}, {3, 10}}));
}

TEST(Scheduler, ShortPromptsDoNotStarveALongOne) {
  Scheduler scheduler({.pages = 100, .max_sequences = 64});
  scheduler.Add(0, {Prompt(160), 1});
  for (SequenceId id = 1; id <= 50;) {
    for (int i = 0; i < 5; ++i, ++id) scheduler.Add(id, {Prompt(10, 1000 * id), 1});
    EXPECT_EQ(RunStep(scheduler, 32)[0], 16);
  }
  EXPECT_FALSE(scheduler.Contains(0));
}

TEST(Scheduler, ALowerPriorityGoesFirstButNotForEver) {
  Scheduler scheduler({.pages = 4, .max_sequences = 1});
  scheduler.Add(0, {{1}, 1, 2});
  SequenceId id = 1;
  for (; scheduler.Contains(0); ++id) {
    ASSERT_LT(id, 10000);
    scheduler.Add(id, {{1}, 1});
    RunStep(scheduler, 8);
  }
  EXPECT_EQ(scheduler.Stats().steps, 2 * Scheduler::kStepsPerPriority + 1);
}

TEST(Scheduler, AStepPlannedAheadHoldsAPlaceholderAndKeepsItsPages) {
  Scheduler scheduler({.pages = 4, .max_sequences = 2});
  scheduler.Add(1, {{3}, 5});
  scheduler.Add(2, {{4}, 1});
  const Step first = scheduler.Schedule(8);
  const Step second = scheduler.Schedule(8);
  EXPECT_THAT(second.batch.tokens, ElementsAre(PlaceholderFor(0)));
  scheduler.Commit(first, std::vector<int32_t>{50, 60});
  EXPECT_THAT(scheduler.Tokens(1), ElementsAre(3, 50, PlaceholderFor(0)));
  scheduler.Cancel(1);
  EXPECT_EQ(scheduler.Stats().pages_in_use, 1);
  Commit(scheduler, second);
  EXPECT_EQ(scheduler.Stats().pages_in_use, 0);
}

TEST(Scheduler, AFullHitStillComputesTheLastToken) {
  Scheduler scheduler({.pages = 8, .max_sequences = 1});
  scheduler.Add(1, {Prompt(48), 1});
  RunStep(scheduler, 64);
  scheduler.Add(2, {Prompt(48), 1});
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{2, 16}}));
  scheduler.Add(3, {Prompt(49), 1});
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{3, 1}}));
  EXPECT_EQ(scheduler.Stats().cached_tokens, 32 + 48);
  // The same page after another start is another page.
  scheduler.Add(4, {Prompt(17, 16), 1});
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{4, 17}}));
  scheduler.ClearPrefixCache();
  scheduler.Add(5, {Prompt(49), 1});
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{5, 49}}));
}

TEST(Scheduler, APageIsFoundOnlyAfterItsStepCommits) {
  Scheduler scheduler({.pages = 16, .max_sequences = 2});
  scheduler.Add(1, {Prompt(40), 1});
  const Step first = scheduler.Schedule(64);
  scheduler.Add(2, {Prompt(40), 1});
  const Step second = scheduler.Schedule(4);
  EXPECT_THAT(second.batch.positions, ElementsAre(0, 1, 2, 3));
  Commit(scheduler, first);
  Commit(scheduler, second);
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{2, 8}}));
}

TEST(Scheduler, TheCacheEvictsTheEndOfTheOldestPrefixFirst) {
  Scheduler scheduler({.pages = 6, .max_sequences = 1});
  SequenceId id = 0;
  const auto computed = [&](int32_t first, int length) {
    scheduler.Add(++id, {Prompt(length, first), 1});
    return RunStep(scheduler, 64)[id];
  };
  computed(100, 33);
  computed(200, 33);
  computed(300, 33);
  EXPECT_EQ(computed(200, 33), 1);
  EXPECT_EQ(computed(100, 33), 17);
}

TEST(Scheduler, TwoSequencesThatDoNotFitTogetherBothFinish) {
  for (const bool prefix_cache : {false, true}) {
    Scheduler scheduler({.pages = 9, .max_sequences = 2, .prefix_cache = prefix_cache});
    scheduler.Add(1, {Prompt(60), 40});
    scheduler.Add(2, {Prompt(60, 1000), 40});
    while (!RunStep(scheduler, 16).empty()) ASSERT_LT(scheduler.Stats().steps, 100);
    EXPECT_FALSE(scheduler.Contains(1) || scheduler.Contains(2));
    EXPECT_EQ(scheduler.Stats().preemptions, 1);
  }
}

// Stopping after each number of steps finds them queued, between chunks, decoding and preempted.
TEST(Scheduler, CancellingInAnyStateReturnsEveryPage) {
  int64_t preemptions = 0;
  for (int steps = 0; steps < 60; ++steps) {
    Scheduler scheduler({.pages = 9, .max_sequences = 2});
    for (const int id : {1, 2, 3}) scheduler.Add(id, {Prompt(60, 1000 * id), 40});
    for (int i = 0; i < steps; ++i) RunStep(scheduler, 16);
    for (const int id : {2, 3, 1}) scheduler.Cancel(id);
    const SchedulerStats stats = scheduler.Stats();
    EXPECT_EQ(stats.pages_in_use + stats.waiting + stats.running, 0);
    preemptions += stats.preemptions;
  }
  EXPECT_GT(preemptions, 0);
}

TEST(Scheduler, AHitStopsBeforeTheFirstRowThatIsScored) {
  Scheduler scheduler({.pages = 8, .max_sequences = 1});
  SequenceId id = 0;
  const auto computed = [&](int32_t first_scored) {
    scheduler.Add(++id, {.prompt = Prompt(49), .first_scored = first_scored});
    return RunStep(scheduler, 64)[id];
  };
  EXPECT_EQ(computed(1), 48);
  EXPECT_EQ(computed(1), 48);
  EXPECT_EQ(computed(32), 32);
  EXPECT_EQ(computed(33), 16);
}

TEST(Scheduler, WithNoPrefixCacheOnlyAGroupSharesAndOnlyWhatIsCommon) {
  Scheduler scheduler({.pages = 16, .max_sequences = 1, .prefix_cache = false});
  SequenceId id = 0;
  const auto computed = [&](uint64_t group) {
    scheduler.Add(++id, {.prompt = Prompt(60), .pooled = true, .group = group, .common = 40});
    return RunStep(scheduler, 64)[id];
  };
  EXPECT_EQ(computed(1), 60);
  EXPECT_EQ(computed(1), 60 - 32);
  EXPECT_EQ(computed(2), 60);
}

TEST(Scheduler, WithNoPagesALaterSequenceFillsAGapAndOnlyAFullPackIsPlannedAhead) {
  Scheduler scheduler({.pages = 0, .max_sequences = 4});
  SequenceId id = 0;
  for (const int length : {20, 30, 3, 10, 9, 4}) {
    scheduler.Add(++id, {.prompt = Prompt(length), .pooled = true, .second_segment = 2});
  }
  const Step first = scheduler.Schedule(32);
  EXPECT_EQ(SharesOf(first), (Shares{{1, 20}, {3, 3}, {5, 9}}));
  EXPECT_TRUE(first.batch.pages.empty() && first.batch.output_rows.empty());
  EXPECT_THAT(std::span(first.batch.segments).first(6), ElementsAre(0, 0, 1, 0, 0, 1));
  const Step second = scheduler.Schedule(32);
  EXPECT_EQ(SharesOf(second), (Shares{{2, 30}}));
  Commit(scheduler, first);
  EXPECT_TRUE(scheduler.Schedule(32).empty());
  Commit(scheduler, second);
  EXPECT_EQ(RunStep(scheduler, 32), (Shares{{4, 10}, {6, 4}}));
}

TEST(Scheduler, AWholeSequenceOverTheBudgetIsAStepByItself) {
  Scheduler scheduler({.pages = 0, .max_sequences = 4});
  SequenceId id = 0;
  for (const int length : {5, 40, 2, 7}) {
    scheduler.Add(++id, {.prompt = Prompt(length), .pooled = true});
  }
  EXPECT_EQ(RunStep(scheduler, 8), (Shares{{1, 5}, {3, 2}}));
  EXPECT_EQ(RunStep(scheduler, 8), (Shares{{2, 40}}));
  EXPECT_EQ(RunStep(scheduler, 8), (Shares{{4, 7}}));
}

TEST(Scheduler, TheSearchForASequenceThatFitsIsBounded) {
  for (const int passed : {Scheduler::kLookAhead, Scheduler::kLookAhead + 1}) {
    Scheduler scheduler({.pages = 0, .max_sequences = 4});
    for (int id = 0; id <= passed; ++id) scheduler.Add(id, {.prompt = Prompt(6), .pooled = true});
    scheduler.Add(1000, {.prompt = Prompt(2), .pooled = true});
    EXPECT_EQ(RunStep(scheduler, 8).contains(1000), passed == Scheduler::kLookAhead);
  }
}

}  // namespace
}  // namespace sardine
