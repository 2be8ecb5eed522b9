#include "engine/memory_plan.h"

#include "tests/support/status_matchers.h"

namespace sardine {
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
}  // namespace sardine
