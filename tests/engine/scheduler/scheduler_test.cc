#include "engine/scheduler/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "tests/engine/scheduler/steps.h"

namespace sardine::scheduler {
namespace {

using ::testing::ElementsAre;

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

TEST(Scheduler, AnExpectedOutputFillsStepsUntilATokenIsWrong) {
  Scheduler scheduler({.pages = 100, .max_sequences = 4});
  std::vector<int32_t> expected(100, 9999);
  expected[70] = 1;
  scheduler.Add(1, {.prompt = Prompt(3), .max_new_tokens = 200, .expected = expected});
  for (const int rows : {3, 32, 32, 32, 1, 1})
    EXPECT_EQ(RunStep(scheduler, 32), (Shares{{1, rows}}));
  EXPECT_EQ(scheduler.Tokens(1).size(), 3 + 71 + 2);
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
  EXPECT_THAT(second.batch.tokens, ElementsAre(kernels::PlaceholderFor(0)));
  scheduler.Commit(first, std::vector<int32_t>{50, 60});
  EXPECT_THAT(scheduler.Tokens(1), ElementsAre(3, 50, kernels::PlaceholderFor(0)));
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
  EXPECT_TRUE(scheduler.Schedule(64).empty());
  EXPECT_EQ(scheduler.CachedTokens(2), 0);
  Commit(scheduler, first);
  EXPECT_EQ(RunStep(scheduler, 64), (Shares{{2, 8}}));
}

TEST(Scheduler, PromptsThatStartAlikeHoldAndComputeTheirStartOnce) {
  Scheduler scheduler({.pages = 16, .max_sequences = 8});
  const auto add = [&](int id) { scheduler.Add(id, {Joined(Prompt(96), Prompt(5, 100 * id)), 2}); };
  add(1);
  add(2);
  EXPECT_EQ(RunStep(scheduler, 40), (Shares{{1, 40}}));
  add(3);
  scheduler.Add(4, {Prompt(10, 5000), 1});
  EXPECT_EQ(RunStep(scheduler, 40), (Shares{{1, 30}, {4, 10}}));
  EXPECT_EQ(scheduler.Stats().pages_in_use, 6 + 3);
  EXPECT_EQ(RunStep(scheduler, 40), (Shares{{1, 31}}));
  EXPECT_EQ(RunStep(scheduler, 40), (Shares{{1, 1}, {2, 5}, {3, 5}}));
  EXPECT_EQ(scheduler.CachedTokens(3), 96);
  EXPECT_EQ(scheduler.Stats().cached_tokens, 2 * 96);
}

TEST(Scheduler, ASharedStartGoesOnWithoutItsFirstWriterAndAtItsBestPriority) {
  Scheduler scheduler({.pages = 32, .max_sequences = 8});
  scheduler.Add(1, {Prompt(100), 2});
  scheduler.Add(2, {Prompt(101), 2});
  RunStep(scheduler, 20);
  const Step doubtful = scheduler.Schedule(20);
  scheduler.Cancel(1);
  Commit(scheduler, doubtful);
  EXPECT_EQ(RunStep(scheduler, 20), (Shares{{2, 20}}));
  EXPECT_EQ(scheduler.CachedTokens(2), 20);

  scheduler.Add(3, {Prompt(30, 1000), 2});
  scheduler.Add(4, {Prompt(102), 2, /*priority=*/-1});
  EXPECT_EQ(RunStep(scheduler, 20), (Shares{{4, 20}}));

  // Pages that were left incomplete are not kept.
  for (const int id : {2, 3, 4}) scheduler.Cancel(id);
  EXPECT_EQ(scheduler.Stats().pages_evictable, 60 / kernels::kPageTokens);
}

// Prompts are paths through a tree of pages, with a few tokens more.
TEST(Scheduler, WithRoomForAllEachDistinctPageIsComputedOnce) {
  std::mt19937 random(7);
  for (int round = 0; round < 200; ++round) {
    Scheduler scheduler({.pages = 400, .max_sequences = 8});
    std::set<std::vector<int32_t>> starts;
    int64_t tails = 0;
    Step running;
    for (int id = 0; id < 20 || scheduler.Stats().running + scheduler.Stats().waiting > 0;) {
      for (; id < 20 && random() % 3 != 0; ++id) {
        std::vector<int32_t> prompt;
        for (auto pages = random() % 8; pages > 0; --pages) {
          prompt = Joined(prompt, Prompt(kernels::kPageTokens, random() % 4 == 0 ? 1 : 0));
          starts.insert(prompt);
        }
        const int tail = 1 + static_cast<int>(random() % 15);
        tails += tail;
        scheduler.Add(id, {Joined(prompt, Prompt(tail)), 1, static_cast<int32_t>(random() % 2)});
      }
      Step next = scheduler.Schedule(1 + static_cast<int>(random() % 70));
      if (!running.empty()) Commit(scheduler, running);
      running = std::move(next);
    }
    const SchedulerStats stats = scheduler.Stats();
    ASSERT_EQ(stats.packed_tokens, std::ssize(starts) * kernels::kPageTokens + tails);
    ASSERT_EQ(stats.packed_tokens + stats.cached_tokens, stats.prompt_tokens);
  }
}

TEST(Scheduler, StepsShrinkToTheTargetGapOnlyWhileAStreamWaits) {
  const StepCost flat({.step = 10, .row = 1, .output_row = 2, .key = 0, .pair = 0});
  Scheduler scheduler({.pages = 999, .max_sequences = 8, .target_gap = 100});
  scheduler.Add(1, {Prompt(3), 6});
  scheduler.Add(2, {Prompt(9000, 1000), 1});
  EXPECT_EQ(RunStep(scheduler, 512, flat), (Shares{{1, 3}, {2, 509}}));
  EXPECT_EQ(RunStep(scheduler, 512, flat), (Shares{{1, 1}, {2, 88}}));
  scheduler.Add(3, {Prompt(30, 20000), 1});
  EXPECT_EQ(RunStep(scheduler, 512, flat), (Shares{{1, 1}, {2, 58}, {3, 30}}));
  // By position 655 a row costs twice as much.
  const StepCost rising({.step = 10, .row = 1, .output_row = 2, .key = 0, .pair = 1.0 / 655});
  EXPECT_EQ(RunStep(scheduler, 512, rising)[2], 43);
  // The target is out of reach.
  const StepCost slow({.step = 198, .row = 1, .output_row = 2, .key = 0, .pair = 0});
  EXPECT_EQ(RunStep(scheduler, 512, slow)[2], 100);
  EXPECT_EQ(RunStep(scheduler, 512, StepCost({.row = 1000}))[2], Scheduler::kLeastPromptTokens);
  EXPECT_EQ(RunStep(scheduler, 512, flat), (Shares{{2, 512}}));
}

// Rows are nearly free, and the prompt ends as it starts: 0 to 19, and then 0 to 7.
class Speculation : public testing::Test {
 protected:
  // Up to the first new token, which is 8.
  Scheduler& Started(int32_t pages, int32_t new_tokens) {
    Scheduler& scheduler = scheduler_.emplace(
        SchedulerOptions{.pages = pages, .max_sequences = 4, .speculation = true});
    scheduler.Add(1, {Joined(Prompt(20), Prompt(8)), new_tokens});
    scheduler.Commit(scheduler.Schedule(64), Prompt(1, 8));
    return scheduler;
  }

  const StepCost cost_{{.step = 1000}};
  std::optional<Scheduler> scheduler_;
};

TEST_F(Speculation, AcceptedTokensStandAndTheRestLeaveNoTrace) {
  Scheduler& scheduler = Started(8, 40);
  const Step step = scheduler.Schedule(9, cost_);
  EXPECT_EQ(step.batch.tokens, Prompt(9, 8));
  EXPECT_EQ(step.outputs.size(), 9);
  EXPECT_EQ(scheduler.Stats().pages_in_use, 3);
  EXPECT_TRUE(scheduler.Schedule(9, cost_).empty());
  scheduler.Commit(step, Joined({9, 10, 77}, Prompt(6, 12)));
  EXPECT_THAT(scheduler.Tokens(1).subspan(28), ElementsAre(8, 9, 10, 77));
  const SchedulerStats stats = scheduler.Stats();
  EXPECT_EQ(std::tuple(stats.drafted_tokens, stats.accepted_tokens, stats.pages_in_use),
            std::tuple(8, 2, 2));

  // Position 31 held the rejected 11, and has yet to hold 77.
  scheduler.Add(2, {Joined(Prompt(20), Prompt(13)), 2});
  scheduler.Add(3, {Joined(Joined(Prompt(20), Prompt(11)), {77, 0}), 2});
  EXPECT_EQ(RunStep(scheduler, 64, cost_), (Shares{{1, 1}, {2, 17}, {3, 17}}));
}

TEST_F(Speculation, ADraftEndsWithTheSequenceOrWithTheFreePages) {
  Scheduler& brief = Started(8, 4);
  const Step step = brief.Schedule(64, cost_);
  EXPECT_EQ(step.batch.tokens, Prompt(3, 8));
  brief.Commit(step, Prompt(3, 9));
  EXPECT_FALSE(brief.Contains(1));

  // Both draft, and there is one page to spare.
  Scheduler& tight = Started(4, 30);
  tight.Add(2, {Joined(Prompt(9, 100), Prompt(4, 100)), 30});
  tight.Commit(tight.Schedule(14, StepCost({.output_row = 1000})), std::vector<int32_t>{9, 104});
  EXPECT_EQ(RunStep(tight, 64, cost_), (Shares{{1, 1 + kLongestDraft}, {2, 3}}));
  EXPECT_EQ(tight.Stats().preemptions, 0);
}

TEST_F(Speculation, DraftsKeepToTheTargetGapIfAnotherStreamWaits) {
  const StepCost cost({.step = 1000, .row = 1, .output_row = 50, .key = 0, .pair = 0});
  for (const bool alone : {true, false}) {
    Scheduler scheduler({.pages = 9, .max_sequences = 4, .speculation = true, .target_gap = 1});
    scheduler.Add(1, {Joined(Prompt(40), Prompt(20)), 40});
    if (!alone) scheduler.Add(2, {Prompt(5, 100), 40});
    scheduler.Commit(scheduler.Schedule(99), std::vector<int32_t>(alone ? 1 : 2, 20));
    // Half as long again as the two decodes is 11 rows.
    EXPECT_EQ(RunStep(scheduler, 99, cost)[1] > 1 + 11, alone);
  }
}

TEST_F(Speculation, StepsArePlannedAheadUntilADraftIsInSight) {
  Scheduler scheduler({.pages = 8, .max_sequences = 4, .speculation = true});
  scheduler.Add(1, {Prompt(20), 40});
  Step running = scheduler.Schedule(64, cost_);
  for (const int32_t token : {50, 51, 3, 4}) {
    Step next = scheduler.Schedule(64, cost_);
    ASSERT_THAT(next.batch.tokens, ElementsAre(kernels::PlaceholderFor(0)));
    scheduler.Commit(running, Prompt(1, token));
    running = std::move(next);
  }
  EXPECT_TRUE(scheduler.Schedule(64, cost_).empty());
  scheduler.Commit(running, Prompt(1, 5));
  EXPECT_EQ(scheduler.Schedule(4, cost_).batch.tokens, Prompt(4, 5));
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
  EXPECT_TRUE(first.held_pages.empty() && first.batch.output_rows.empty());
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
}  // namespace sardine::scheduler
