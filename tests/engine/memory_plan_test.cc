#include "engine/memory_plan.h"

#include <random>

#include "tests/support/status_matchers.h"

namespace sardine::engine {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

MemoryNeeds Needs() {
  return {.weight_bytes = 900 * kMiB,
          .activation_bytes = 100 * kMiB,
          .page_bytes = kMiB,
          .model_context = 8192,
          .available_bytes = 100000 * kMiB,
          .max_sequences = 64};
}

TEST(MemoryPlan, ModelsThatCanFitTogetherDoAndNeverPassTheBudget) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<MemoryNeeds> models(1 + random() % 4, Needs());
    int64_t least = 0;
    for (MemoryNeeds& needs : models) {
      needs.on_gpu = round % 2 == 0;
      const uint32_t kind = random() % 4;
      if (kind == 1) needs.page_bytes = 0;
      if (kind == 2) needs.kv_tokens = 1600;
      if (kind == 3) needs.context = 1600;
      least += (1000 + (kind == 0 ? 1 : kind == 1 ? 0 : 100)) * kMiB;
    }
    const int64_t budget = least + (round % 3 == 0 ? round % 2 - 1 : random() % 5000 * kMiB);
    int64_t left = budget;
    bool fits = true;
    for (std::span<MemoryNeeds> rest = models; fits && !rest.empty(); rest = rest.subspan(1)) {
      rest[0].available_bytes = ShareOfFirst(rest, left);
      const absl::StatusOr<MemoryPlan> plan = PlanMemory(rest[0]);
      fits = plan.ok();
      left -= plan.value_or(MemoryPlan()).Bytes();
    }
    ASSERT_EQ(fits, budget >= least) << round;
    ASSERT_GE(left, 0);
  }
  EXPECT_EQ(ShareOfFirst(std::vector(2, Needs()), 3000 * kMiB), 1500 * kMiB);
}

TEST(MemoryPlan, TheUsualPoolFollowsTheContextTheSequencesAndTheMachine) {
  MemoryNeeds needs = Needs();
  EXPECT_EQ(PlanMemory(needs)->kv_bytes, 2048 * kMiB);
  needs.max_sequences = 2;
  EXPECT_EQ(PlanMemory(needs)->kv_pages, 1024);
  needs.model_context = 131072;
  EXPECT_EQ(PlanMemory(needs)->kv_pages, 8192);
  needs.available_bytes = 1500 * kMiB;
  EXPECT_EQ(PlanMemory(needs)->kv_pages, 400);
  EXPECT_EQ(PlanMemory(needs)->context, 6400);
}

TEST(MemoryPlan, SlidingLayersCountOnlyTheirWindows) {
  MemoryNeeds needs = Needs();
  needs.layout = {{{}, {.lookback = 511, .blocks = 5}}};
  needs.kv_tokens = 2448;  // 30% of the context.
  EXPECT_EQ(PlanMemory(needs)->context, 8192);
  needs.kv_tokens = 1600;  // 600 blocks, of which five windows with a chunk take 325.
  EXPECT_EQ(PlanMemory(needs)->context, 275 * 16);
  needs.kv_tokens = 320;  // Too few for a window to move.
  EXPECT_EQ(PlanMemory(needs)->context, 320);
  needs.context = 8192;
  EXPECT_EQ(ErrorOf(PlanMemory(needs)),
            "max-model-len is 8192, which needs a KV cache of 2240 tokens, more than "
            "kv-cache-tokens, which is 320");
  needs.kv_tokens = 2240;
  EXPECT_EQ(PlanMemory(needs)->context, 8192);
}

TEST(MemoryPlan, RecurrentStatesComeOnTopOfTheTokensAsFarAsTheyFit) {
  MemoryNeeds needs = Needs();
  needs.layout.state_blocks = 150;
  needs.kv_tokens = 1600;
  EXPECT_EQ(PlanMemory(needs)->kv_pages, 100 + 128 * 150);
  EXPECT_EQ(PlanMemory(needs)->context, 1600);
  needs.available_bytes = 2300 * kMiB;  // 80% of what two states leave is room for four more.
  EXPECT_EQ(PlanMemory(needs)->states, 6);
  needs.available_bytes = 1400 * kMiB;
  EXPECT_EQ(PlanMemory(needs)->Bytes(), needs.available_bytes);
  --needs.available_bytes;
  EXPECT_THAT(ErrorOf(PlanMemory(needs)), HasSubstr("the model needs 1300 MiB"));
}

TEST(MemoryPlan, WhatCannotBeHadIsRefusedWithItsNumbers) {
  MemoryNeeds needs = Needs();
  needs.context = 9000;
  EXPECT_EQ(ErrorOf(PlanMemory(needs)), "max-model-len is 9000, and the model's own limit is 8192");
  needs.context = 512;
  needs.kv_tokens = 128;
  EXPECT_EQ(ErrorOf(PlanMemory(needs)),
            "max-model-len is 512, more than kv-cache-tokens, which is 128");
  needs.kv_tokens = 1 << 30;
  EXPECT_THAT(ErrorOf(PlanMemory(needs)), HasSubstr("not enough memory"));
  needs = Needs();
  needs.available_bytes = 800 * kMiB;
  EXPECT_THAT(ErrorOf(PlanMemory(needs)), HasSubstr("the model needs 1000 MiB"));
}

}  // namespace
}  // namespace sardine::engine
