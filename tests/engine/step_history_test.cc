#include "engine/step_history.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace sardine::engine {
namespace {

TEST(StepHistory, AReaderSeesWholeStepsInOrderWhileTheRingTurns) {
  constexpr int32_t kLast = 40 * StepHistory::kSteps;
  StepHistory history;
  const std::jthread engine([&] {
    for (int32_t number = 1; number <= kLast; ++number) {
      history.Add({{.tenant = 1, .rows = number}, {.tenant = 2, .rows = 1}}, /*seconds=*/0);
    }
  });
  for (int64_t after = 0; after < kLast; std::this_thread::yield()) {
    const std::vector<StepView> steps = history.View(/*tenant=*/1, after);
    ASSERT_LE(steps.size(), StepHistory::kSteps);
    // Steps are missed only if the ring has turned past them.
    if (steps.size() == StepHistory::kSteps) after = std::max(after, steps[0].number - 1);
    for (const StepView& step : steps) {
      ASSERT_EQ(step.number, ++after);
      ASSERT_EQ(step.rows, after + 1);
      ASSERT_EQ(step.padding_avoided, after - 1);
      ASSERT_EQ(step.pieces.size(), 1);
      ASSERT_EQ(step.pieces[0].rows, after);
    }
  }
}

}  // namespace
}  // namespace sardine::engine
