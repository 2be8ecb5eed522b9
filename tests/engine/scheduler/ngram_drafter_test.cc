#include "engine/scheduler/drafts.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace sardine::scheduler {
namespace {

// The token that it predicts after a prompt, or -1.
int32_t PredictionAfter(const std::vector<int32_t>& prompt) {
  NgramDrafter drafter(static_cast<int32_t>(prompt.size()), 1000);
  drafter.Read(prompt);
  return drafter.Chance(0) > 0 ? prompt[drafter.source()] : -1;
}

// One that has followed `copied` tokens of a copy of its prompt's start.
NgramDrafter Copying(int32_t copied) {
  std::vector<int32_t> tokens(100 + copied);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::iota(tokens.begin() + 100, tokens.end(), 0);
  NgramDrafter drafter(100, 1000);
  drafter.Read(tokens);
  return drafter;
}

TEST(NgramDrafter, TheLongerMatchWinsAndThenTheLater) {
  EXPECT_EQ(PredictionAfter({1, 2, 3, 4, 2}), -1);
  EXPECT_EQ(PredictionAfter({1, 2, 3, 1, 2, 4, 1, 2}), 4);
  EXPECT_EQ(PredictionAfter({8, 9, 1, 2, 3, 1, 2, 4, 8, 9, 1, 2}), 3);
  EXPECT_EQ(PredictionAfter({5, 5, 5}), 5);
}

TEST(NgramDrafter, ALongPromptIsReadInPiecesAndItsStartIsStillFound) {
  std::vector<int32_t> tokens(10000);
  std::iota(tokens.begin(), tokens.end(), 0);
  tokens.insert(tokens.end(), {10, 11, 12, 13});
  NgramDrafter drafter(10004, INT32_MAX);
  drafter.Read(tokens);
  EXPECT_EQ(drafter.read(), NgramDrafter::kTokensPerRead);
  EXPECT_EQ(drafter.Chance(0), 0);
  while (drafter.read() < std::ssize(tokens)) drafter.Read(tokens);
  EXPECT_EQ(drafter.source(), 14);
}

TEST(NgramDrafter, ChancesFollowTheTruth) {
  EXPECT_LT(Copying(2).Chance(0), Copying(2).Chance(3));
  EXPECT_GT(Copying(90).Chance(0), 0.98);
  // Matches are common among 20 tokens, and a prediction is right once in 20.
  std::mt19937 random(1);
  std::vector<int32_t> noise;
  NgramDrafter drafter(1, 3000);
  double promised = 0;
  for (int i = 0; i < 3000; ++i) {
    noise.push_back(static_cast<int32_t>(random() % 20));
    drafter.Read(noise);
    promised += drafter.Chance(0);
  }
  EXPECT_NEAR(promised / 3000, 0.05, 0.02);
}

TEST(SizeDrafts, TheyAreAsLongAsPays) {
  const auto size = [](const NgramDrafter& drafter, int streams, const StepCost& cost,
                       int room = 999) {
    std::vector<Draft> drafts(streams, {.drafter = &drafter, .position = 200, .most = 99});
    const int32_t total = SizeDrafts(drafts, room, cost);
    EXPECT_EQ(total, streams * drafts.back().size);
    return drafts.front().size;
  };
  const StepCost cpu;
  const StepCost gpu({.step = 5e-3, .row = 1e-5, .output_row = 1e-5, .key = 1e-8, .pair = 1e-10});
  EXPECT_EQ(size(Copying(0), 1, gpu), 0);
  EXPECT_EQ(size(Copying(2), 1, cpu), 1);
  EXPECT_EQ(size(Copying(90), 1, cpu), kLongestDraft);
  EXPECT_EQ(size(Copying(6), 16, cpu), 0);
  EXPECT_GT(size(Copying(6), 16, gpu), 4);
  EXPECT_EQ(size(Copying(90), 2, gpu, /*room=*/6), 3);
}

TEST(SizeDrafts, AModelProposesOnlyWhileThatPays) {
  const auto size = [](double chance, int streams, const StepCost& cost, int32_t behind = 0) {
    std::vector<Draft> drafts(
        streams, {.position = 9000, .most = 99, .proposal_chance = chance, .behind = behind});
    return SizeDrafts(drafts, 999, cost);
  };
  StepCost cpu({.step = 0.09, .row = 0.01, .output_row = 0.01, .key = 1e-8, .pair = 1e-8});
  EXPECT_GE(size(0.7, 1, cpu), 2);
  EXPECT_GT(size(0.95, 1, cpu), size(0.7, 1, cpu));
  EXPECT_EQ(size(0.2, 1, cpu), 0);
  EXPECT_EQ(size(0.7, 16, cpu), 0);
  EXPECT_GT(size(0.9, 2, cpu), 0);
  EXPECT_EQ(size(0.9, 2, cpu, /*behind=*/900), 0);
  for (int i = 0; i < 50; ++i) cpu.LearnDrafter(3, 3, 0.3);
  EXPECT_EQ(size(0.7, 1, cpu), 0);
  for (int i = 0; i < 2000; ++i) cpu.LearnDrafter(0, 0, 0);
  EXPECT_GT(size(0.7, 1, cpu), 0);
}

TEST(SizeDrafts, AFixedSizeGivesWayOnlyToTheRoom) {
  const StepCost cost({.step = 0.01, .row = 1, .output_row = 1, .key = 1e-8, .pair = 1e-8});
  const auto size = [&](int32_t room) {
    std::vector<Draft> drafts(2, {.most = 3, .proposal_chance = 0.1, .fixed = true});
    return SizeDrafts(drafts, room, cost);
  };
  EXPECT_EQ(size(99), 6);
  EXPECT_EQ(size(5), 5);
}

TEST(ProposalRecord, APoorRecordIsSlowlyForgotten) {
  ProposalRecord record;
  for (int i = 0; i < 20; ++i) record.Note(3, 0, i);
  EXPECT_LT(record.chance(), 0.15);
  for (int i = 0; i < 20; ++i) record.Note(0, 0, 100);
  EXPECT_LT(record.chance(), 0.25);
  for (int i = 0; i < 400; ++i) record.Note(0, 0, 100);
  EXPECT_GT(record.chance(), 0.5);
  EXPECT_EQ(record.reached(), 19);
}

}  // namespace
}  // namespace sardine::scheduler
