// How much the scheduler computes for a model with recurrent layers.
#include <gtest/gtest.h>

#include "tests/engine/scheduler/steps.h"

namespace sardine::scheduler {
namespace {

constexpr int32_t kMargin = cache::SequenceCache::kSnapshotMargin + kernels::kPageTokens;

class Snapshots : public testing::Test {
 protected:
  // Gives the rows that it took.
  int64_t Finish() {
    const int64_t before = scheduler_.Stats().packed_tokens;
    while (!RunStep(scheduler_, 100).empty()) {
    }
    EXPECT_EQ(scheduler_.Stats().pages_in_use, 0);
    return scheduler_.Stats().packed_tokens - before;
  }

  void Send(const std::vector<int32_t>& prompt, int32_t new_tokens = 1) {
    scheduler_.Add(next_++, {prompt, new_tokens});
  }

  // A system prompt of 400 tokens, and 30 of its own.
  void SendWithSystemPrompt() { Send(Joined(Prompt(400), Prompt(30, 1000 * (1 + next_)))); }

  Scheduler scheduler_{{.pages = 1000, .max_sequences = 16, .layout = {.state_blocks = 7}}};
  int32_t next_ = 0;
};

TEST_F(Snapshots, ATurnThatKeepsTheReplyComputesOnlyWhatIsNew) {
  std::vector<int32_t> chat;
  for (int turn = 0; turn < 10; ++turn) {
    chat = Joined(chat, Prompt(37, 100 * turn));
    Send(chat, 50);
    EXPECT_LE(Finish(), 37 + 49 + kernels::kPageTokens) << turn;
    chat.resize(chat.size() + 50, 9999);
  }
}

// As a template does that ends a prompt with <think>, and drops the thinking of earlier turns.
TEST_F(Snapshots, ATurnThatRewritesTheReplyComputesOnlyThatAndWhatIsNew) {
  std::vector<int32_t> chat;
  for (int turn = 0; turn < 20; ++turn) {
    chat = Joined(chat, Prompt(37, 100 * turn));
    Send(Joined(chat, Prompt(4, 5000)), 50);
    EXPECT_LE(Finish(), 20 + 37 + 4 + 49 + kMargin) << turn;
    chat = Joined(chat, Prompt(20, 6000));
  }
}

TEST_F(Snapshots, RequestsThatComeTogetherComputeTheirCommonStartOnce) {
  for (int i = 0; i < 16; ++i) SendWithSystemPrompt();
  EXPECT_EQ(Finish(), 400 + 16 * 30);
}

TEST_F(Snapshots, ThoseThatComeWhileItIsComputedWaitForIt) {
  SendWithSystemPrompt();
  RunStep(scheduler_, 100);
  for (int i = 0; i < 15; ++i) SendWithSystemPrompt();
  EXPECT_EQ(Finish(), 300 + 16 * 30);
}

TEST_F(Snapshots, ThoseThatComeLaterComputeItOnceMore) {
  SendWithSystemPrompt();
  EXPECT_EQ(Finish(), 430);
  for (int i = 0; i < 8; ++i) SendWithSystemPrompt();
  EXPECT_EQ(Finish(), 400 + 8 * 30);
  SendWithSystemPrompt();
  EXPECT_EQ(Finish(), 30);
}

TEST_F(Snapshots, SoDoThoseThatComeOneByOne) {
  for (int i = 0; i < 16; ++i) {
    SendWithSystemPrompt();
    EXPECT_EQ(scheduler_.CachedPrefix(0, scheduler_.Tokens(i)), i < 2 ? 0 : 400);
    EXPECT_EQ(Finish(), i < 2 ? 430 : 30);
  }
}

TEST_F(Snapshots, AnotherGoesOnIfTheFirstIsCancelled) {
  for (int i = 0; i < 3; ++i) SendWithSystemPrompt();
  const Shares first = RunStep(scheduler_, 100);
  ASSERT_EQ(first.size(), 1);
  scheduler_.Cancel(first.begin()->first);
  EXPECT_EQ(Finish(), 400 + 2 * 30);
}

// The pool has room for four states, so most wait, and each that comes could fill it.
TEST(TightSnapshots, ThoseThatQueueForMemoryStillShareTheirStart) {
  Scheduler scheduler({.pages = 455, .max_sequences = 16, .layout = {.state_blocks = 100}});
  for (int i = 0; i < 16; ++i)
    scheduler.Add(i, {Joined(Prompt(400), Prompt(30, 1000 * (1 + i))), 21});
  while (!RunStep(scheduler, 100).empty()) {
  }
  EXPECT_EQ(scheduler.Stats().waiting, 0);
  EXPECT_LE(scheduler.Stats().packed_tokens, 2 * 400 + 16 * 50);
}

TEST(TightSnapshots, ATenantThatFillsThePoolWithStatesGivesWay) {
  Scheduler scheduler({.pages = 2100, .max_sequences = 64, .layout = {.state_blocks = 200}});
  for (int i = 0; i < 20; ++i) scheduler.Add(i, {Prompt(10, 100 * i), 100});
  for (int i = 0; i < 3; ++i) RunStep(scheduler, 100);
  scheduler.Add(99, {.prompt = Prompt(10), .max_new_tokens = 1, .scope = 1, .tenant = 1});
  EXPECT_TRUE(RunStep(scheduler, 100).contains(99));
}

TEST_F(Snapshots, ALongReplyLeavesOne) {
  Send(Prompt(32), 641);
  Finish();
  EXPECT_EQ(scheduler_.Stats().pages_evictable, (32 + 640) / kernels::kPageTokens + 2 * 7);
}

}  // namespace
}  // namespace sardine::scheduler
