// What the scheduler does for a model with sliding layers.
#include <gmock/gmock.h>

#include "engine/scheduler/scheduler.h"
#include "tests/engine/scheduler/steps.h"

namespace sardine::scheduler {
namespace {

// Five sliding layers to each full one, as in Gemma 3.
SchedulerOptions Sliding(int32_t window, int32_t pages) {
  return {.pages = pages, .max_sequences = 16, .layout = {{{}, {window - 1, 5}}}};
}

// Gives the rows that it took.
int RunToTheEnd(Scheduler& scheduler, int budget) {
  const int64_t before = scheduler.Stats().packed_tokens;
  while (!RunStep(scheduler, budget).empty()) {
  }
  return static_cast<int>(scheduler.Stats().packed_tokens - before);
}

TEST(Window, ALongPromptRunsInWholeStepsInAPoolOfThirtyPercent) {
  Scheduler scheduler(Sliding(512, 8192 / 16 * 3 / 10));
  scheduler.Add(1, {Prompt(8192), 1});
  for (int step = 0; step < 16; ++step) EXPECT_EQ(RunStep(scheduler, 512), (Shares{{1, 512}}));
  EXPECT_FALSE(scheduler.Contains(1));
}

TEST(Window, PagesAreTakenByTheChunkAndLetGoOutOfSight) {
  Scheduler scheduler(Sliding(32, 1000));
  scheduler.Add(1, {Prompt(960), 200});
  const Step step = scheduler.Schedule(96);
  EXPECT_EQ(scheduler.Stats().pages_in_use, (60 + 5 * 6) / 6);
  Commit(scheduler, step);
  for (int i = 0; i < 9 + 192; ++i) RunStep(scheduler, 96);
  EXPECT_EQ(scheduler.Stats().pages_in_use, CeilDiv(72 + 5 * 2, 6));
}

TEST(Window, AChunkIsCutToTheRoomThatThereIs) {
  Scheduler scheduler(Sliding(32, 10));  // 40 blocks for the prompt, and four window pages.
  scheduler.Add(1, {Prompt(640), 1});
  EXPECT_EQ(RunStep(scheduler, 512), (Shares{{1, 64}}));
  EXPECT_EQ(RunStep(scheduler, 512), (Shares{{1, 32}}));
  EXPECT_EQ(RunToTheEnd(scheduler, 512), 640 - 96);
  EXPECT_EQ(scheduler.Stats().preemptions, 0);
}

TEST(Window, PromptsThatStartAlikeComputeTheirStartOnce) {
  Scheduler scheduler(Sliding(32, 40));
  for (int id = 0; id < 4; ++id) scheduler.Add(id, {Joined(Prompt(800), {5000 + id}), 1});
  EXPECT_EQ(RunToTheEnd(scheduler, 50), 800 + 4);
}

TEST(Window, AHitNeedsTheWindowBeforeIt) {
  Scheduler scheduler(Sliding(32, 20));
  scheduler.Add(1, {Prompt(801), 1});
  RunToTheEnd(scheduler, 64);
  // The next turn of a chat finds the last window. An earlier one has been evicted.
  scheduler.Add(2, {Prompt(810), 1});
  EXPECT_EQ(RunToTheEnd(scheduler, 64), 10);
  scheduler.Add(3, {Joined(Prompt(400), {5000}), 1});
  EXPECT_EQ(RunToTheEnd(scheduler, 64), 401);
  // That put it back.
  scheduler.Add(4, {Joined(Prompt(400), {5001}), 1});
  EXPECT_EQ(RunToTheEnd(scheduler, 64), 1);
}

// Beside the prompt's 51 blocks there is room for its last 13 window pages, from page 38 on.
TEST(Window, AHitNeedsEveryPageOfItsWindow) {
  for (const auto& [common, rows] : {std::pair(640, 1), std::pair(624, 625)}) {
    Scheduler scheduler(Sliding(32, 20));
    scheduler.Add(1, {Prompt(801), 1});
    RunToTheEnd(scheduler, 16);
    scheduler.Add(2, {Joined(Prompt(common), {5000}), 1});
    EXPECT_EQ(RunToTheEnd(scheduler, 16), rows);
  }
}

TEST(Window, ACrowdThatFindsAWindowMissingFollowsTheFirstToComputeIt) {
  Scheduler scheduler(Sliding(32, 200));
  scheduler.Add(100, {Prompt(6401), 1});
  RunToTheEnd(scheduler, 64);
  for (int id = 0; id < 8; ++id) scheduler.Add(id, {Joined(Prompt(800), {9000 + id}), 1});
  const int rows = RunToTheEnd(scheduler, 64);
  EXPECT_GT(rows, 800);
  EXPECT_LT(rows, 2 * 800 + 8 * 32);
}

TEST(Window, PromptsAreAdmittedOnlyWithRoomForTheirWindows) {
  Scheduler scheduler(Sliding(256, 60));
  for (int id = 0; id < 10; ++id) scheduler.Add(id, {Prompt(400, 1000 * id), 10});
  RunStep(scheduler, 64);
  EXPECT_GT(scheduler.Stats().running, 1);
  EXPECT_EQ(RunToTheEnd(scheduler, 64), 10 * 409 - 64);
  EXPECT_EQ(scheduler.Stats().preemptions, 0);
}

TEST(Window, TablesListOnlyWhatIsSeen) {
  Scheduler scheduler(Sliding(32, 1000));
  for (int id = 0; id < 10; ++id) scheduler.Add(id, {Prompt(1600, 2000 * id), 1000});
  for (int i = 0; i < 10; ++i) RunStep(scheduler, 2000);
  const Step step = scheduler.Schedule(2000);
  ASSERT_EQ(step.batch.rows(), 10);
  EXPECT_EQ(step.batch.tables[0].pages.size(), 10 * 101);
  EXPECT_LE(step.batch.tables[5].pages.size(), 101 + 9 * 3);
}

}  // namespace
}  // namespace sardine::scheduler
