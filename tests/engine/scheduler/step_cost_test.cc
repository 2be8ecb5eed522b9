#include "engine/scheduler/step_cost.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace sardine::scheduler {
namespace {

// Some decodes at position 200, and a chunk of a prompt.
kernels::Batch Mixed(int decodes, int32_t start = 0, int32_t rows = 0) {
  kernels::Batch batch;
  for (int i = 0; i < decodes; ++i) {
    batch.output_rows.push_back(batch.rows());
    batch.Append(std::vector<int32_t>(1), 200, {});
  }
  if (rows > 0) batch.Append(std::vector<int32_t>(rows), start, {});
  return batch;
}

TEST(StepCost, AStepIsTheSumOfItsChunksAndADeepOneHasFewerRowsInTheSameTime) {
  const StepCost cost({.step = 100, .row = 10, .output_row = 20, .key = 1, .pair = 2});
  EXPECT_EQ(cost.OfChunk(5, 3, false), 3 * 10 + 8 + 2 * (6 + 7 + 8));
  EXPECT_EQ(cost.Of(Mixed(1, 5, 3)), 100 + (20 + 201 + 2 * 201) + 80);
  EXPECT_EQ(cost.RowsWithin(80, 5, 99, false), 3);
  EXPECT_EQ(cost.RowsWithin(79, 5, 99, false), 2);
  EXPECT_EQ(cost.RowsWithin(80, 20, 99, false), 1);
  EXPECT_EQ(cost.RowsWithin(-1, 0, 99, false), 0);
  EXPECT_EQ(cost.RowsWithin(1e9, 0, 99, false), 99);
}

// Each step's chunk is sized by the prices so far, and its time is off by up to a fifth.
TEST(StepCost, ChunksKeepToATargetOnVeryDifferentDevices) {
  const std::vector<std::pair<StepCost::Prices, double>> devices = {
      {{.step = 4e-3, .row = 6e-4, .output_row = 9e-4, .key = 1e-6, .pair = 7e-7}, 0.2},
      {{.step = 0.5, .row = 0.07, .output_row = 0.08, .key = 5e-6, .pair = 3e-6}, 8},
      {{.step = 6e-3, .row = 2e-5, .output_row = 4e-5, .key = 5e-8, .pair = 1e-9}, 0.02}};
  for (const auto& [prices, target] : devices) {
    const StepCost truth(prices);
    StepCost cost;
    std::mt19937 random(3);
    const auto run = [&](const kernels::Batch& batch) {
      cost.Learn(batch, truth.Of(batch) * std::uniform_real_distribution(0.8, 1.2)(random));
    };
    run(Mixed(0, 0, 30));
    for (int prompt = 0; prompt < 30; ++prompt) {
      const int decodes = 1 + static_cast<int>(random() % 16);
      for (int i = 0; i < 20; ++i) run(Mixed(decodes));
      for (int32_t start = 0; start < 4000;) {
        const int32_t rows = cost.RowsWithin(target - cost.Of(Mixed(decodes)), start, 2048, false);
        const kernels::Batch batch = Mixed(decodes, start, std::max(16, rows));
        ASSERT_LT(truth.Of(batch), 1.5 * target) << "prompt " << prompt;
        ASSERT_TRUE(prompt < 5 || truth.Of(batch) > 0.6 * target) << "prompt " << prompt;
        run(batch);
        start = batch.key_lengths.back();
      }
    }
  }
}

// Such steps say nothing of most prices, which must not wander off meanwhile.
TEST(StepCost, DaysOfNoisyDecodesLeaveThePriceOfAPromptInReach) {
  const StepCost truth;
  const std::array decodes = {Mixed(1), Mixed(2)};
  StepCost cost;
  std::mt19937 random(4);
  for (int step = 0; step < 300000; ++step) {
    const kernels::Batch& batch = decodes[step / 1000 % 2];
    const double stall = random() % 100 == 0 ? 10 : 1;
    cost.Learn(batch, truth.Of(batch) * stall * std::uniform_real_distribution(0.8, 1.2)(random));
  }
  for (const kernels::Batch& batch : {Mixed(1, 0, 200), Mixed(1, 4000, 200), Mixed(16)}) {
    EXPECT_NEAR(std::log(cost.Of(batch) / truth.Of(batch)), 0, std::log(3));
  }
}

TEST(StepCost, AStallOrASlowFirstStepIsSoonForgotten) {
  const StepCost truth;
  const kernels::Batch batch = Mixed(4, 0, 50);
  StepCost cost;
  cost.Learn(batch, 1000 * truth.Of(batch));
  for (int i = 0; i < 15; ++i) cost.Learn(batch, truth.Of(batch));
  EXPECT_NEAR(cost.Of(batch) / truth.Of(batch), 1, 0.1);
  cost.Learn(batch, 3600);
  EXPECT_LT(cost.Of(batch) / truth.Of(batch), 1.6);
}

}  // namespace
}  // namespace sardine::scheduler
