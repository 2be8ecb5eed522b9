#include "server/service/time_slicer.h"

#include <gtest/gtest.h>

#include <algorithm>

#include <array>
#include <atomic>
#include <thread>
#include <utility>

namespace sardine::service {
namespace {

using std::chrono::seconds;

// The steps' times are made up, and the patience outlasts the test, so no clock decides anything.
TEST(TimeSlicer, ShortStepsAndLongOnesGetEqualTimeAndNeverOverlap) {
  constexpr std::array<int, 3> kStepSeconds = {1, 7, 50};
  constexpr int kEach = 700;
  TimeSlicer turns(kStepSeconds.size(), std::chrono::hours(1));
  std::array<int, 3> used = {};  // Guarded by the turns alone.
  for (size_t model = 0; model < used.size(); ++model) {
    turns.Begin(model);
    turns.End(model, {});
  }
  std::vector<std::jthread> models;
  models.reserve(used.size());
  for (size_t model = 0; model < used.size(); ++model) {
    models.emplace_back([&, model] {
      while (used[model] < kEach) {
        turns.Begin(model);
        EXPECT_EQ(used[model], std::ranges::min(used));
        used[model] += kStepSeconds[model];
        turns.End(model, seconds(kStepSeconds[model]));
      }
    });
  }
}

TEST(TimeSlicer, AModelThatIsIdleHoldsUpNobodyAndEarnsNothing) {
  TimeSlicer turns(2);
  for (int step = 0; step < 100; ++step) {
    turns.Begin(0);
    turns.End(0, seconds(1));
  }
  turns.Begin(1);
  std::atomic<bool> had_turn = false;
  const std::jthread first([&] {
    turns.Begin(0);
    had_turn = true;
    turns.End(0, {});
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_FALSE(had_turn);
  // Had the second earned those 100 s, it would go on for ever with what it spends here.
  for (turns.End(1, seconds(2)); !had_turn; turns.End(1, {})) turns.Begin(1);
}

TEST(TimeSlicer, OverlappingStepsKeepTheTurnUntilOtherWorkIsOwedOne) {
  TimeSlicer turns(2);
  EXPECT_FALSE(turns.Extend(0));
  turns.Begin(0);
  EXPECT_FALSE(turns.Extend(1));
  for (int step = 0; step < 10; ++step) {
    ASSERT_TRUE(turns.Extend(0));
    turns.End(0, seconds(1));
  }
  std::atomic<bool> had_turn = false;
  std::jthread other([&] { turns.RunBetweenSteps([&] { had_turn = true; }); });
  while (turns.Extend(0)) turns.End(0, std::chrono::microseconds(1));
  EXPECT_FALSE(had_turn);  // One step is still running.
  turns.End(0, seconds(1));
  turns.Begin(0);
  EXPECT_TRUE(had_turn);
  turns.End(0, {});
}

TEST(TimeSlicer, WorkBetweenStepsOverlapsNothingAndStarvesNobody) {
  constexpr int kEach = 200;
  TimeSlicer turns(1);
  std::array<int, 4> counts = {};  // Guarded by the turns alone, as is the next.
  bool taken = false;
  std::atomic<int> satisfied = 0;
  const auto use = [&](size_t user) {
    EXPECT_FALSE(std::exchange(taken, true));
    std::this_thread::yield();
    if (++counts[user] == kEach) ++satisfied;
    taken = false;
  };
  std::vector<std::jthread> users;
  users.reserve(counts.size());
  for (size_t user = 1; user < counts.size(); ++user) {
    users.emplace_back([&, user] {
      while (satisfied < std::ssize(counts)) turns.RunBetweenSteps([&] { use(user); });
    });
  }
  while (satisfied < std::ssize(counts)) {
    turns.Begin(0);
    use(0);
    turns.End(0, std::chrono::microseconds(10));
  }
}

TEST(TimeSlicer, ModelsWithPromptsDivideTheGapOfAStream) {
  TimeSlicer turns(3);
  const scheduler::Activity prompts = {.has_prompts = true};
  EXPECT_EQ(turns.ShareGap(1, prompts), INFINITY);
  turns.ShareGap(0, {.target_gap = 0.2});
  EXPECT_EQ(turns.ShareGap(1, prompts), 0.2);
  EXPECT_EQ(turns.ShareGap(2, prompts), 0.1);
  turns.ShareGap(0, {});
  EXPECT_EQ(turns.ShareGap(2, prompts), INFINITY);
}

}  // namespace
}  // namespace sardine::service
