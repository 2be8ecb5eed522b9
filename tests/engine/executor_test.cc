// When steps overlap, by the order of events, and what an engine does when its device is lost.
#include "engine/executor.h"

#include <gtest/gtest.h>

#include <future>
#include <string>

#include "base/status.h"
#include "engine/engine.h"
#include "tests/support/eventually.h"
#include "tests/support/scripted_model.h"
#include "tests/support/status_matchers.h"

namespace sardine::engine {
namespace {

using ::testing::ElementsAre;

// A step is one row, whose position is its number. It ends when the test lets it, and draws 100
// more than its number.
class Overlap : public testing::Test {
 protected:
  ~Overlap() override { LetEnd(INT32_MAX); }

  void Submit(int32_t number, int32_t token) {
    kernels::Batch batch;
    batch.AppendRows({&token, 1}, number);
    executor_.Submit(std::move(batch), {{.history = {7, token}}});
  }

  void LetEnd(int32_t last) {
    const std::scoped_lock lock(mutex_);
    may_end_ = last;
    changed_.notify_all();
  }

  // Gives all that has happened up to that event.
  std::vector<std::string> Until(const std::string& event) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::ranges::count(events_, event) > 0; });
    return {events_.begin(), std::ranges::find(events_, event) + 1};
  }

  bool Precedes(const std::string& first, const std::string& second) {
    return std::ranges::count(Until(second), first) > 0;
  }

  int32_t alone_ = -1;  // The step that may not run ahead, and the one that fails.
  int32_t failing_ = -1;
  bool extends_ = true;

 private:
  void Note(std::string event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    changed_.notify_all();
  }

  kernels::PendingOutput Start(const kernels::Batch& batch, StepModel::Requests requests) {
    const int32_t number = batch.positions[0];
    EXPECT_EQ(requests[0].history.back(), batch.tokens[0]);
    Note(Cat("start ", number, " with ", batch.tokens[0]));
    return [this, number]() -> StepModel::Result {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return number <= may_end_; });
      if (number == failing_) return absl::InternalError("refused");
      return kernels::ModelOutput{.sampled = {{.token = 100 + number}}};
    };
  }

  std::mutex mutex_;  // Guards the next three.
  std::condition_variable changed_;
  std::vector<std::string> events_;
  int32_t may_end_ = 0;

  Executor executor_{
      {std::bind_front(&Overlap::Start, this),
       [this](const kernels::Batch& batch) {
         Note(Cat("ask ", batch.positions[0]));
         return batch.positions[0] != alone_;
       }},
      [this](const Executor::Outcome& outcome) {
        Note(outcome.result.ok() ? Cat("drew ", outcome.result->sampled[0].token) : "failed");
      },
      {.begin = [this] { Note("begin"); },
       .extend =
           [this] {
             Note("extend");
             return extends_;
           },
       .end = [this](const kernels::Batch& batch, const absl::Status& /*status*/,
                     double /*seconds*/) { Note(Cat("end ", batch.positions[0])); }}};
};

constexpr int32_t kDrawnLast = kernels::PlaceholderFor(0);

TEST_F(Overlap, AStepStartsWithItsPlaceholdersWhileOneOtherRuns) {
  Submit(1, 5);
  Submit(2, kDrawnLast);
  Submit(3, kDrawnLast);
  EXPECT_THAT(Until("ask 3"), ElementsAre("ask 1", "begin", "start 1 with 5", "ask 2", "extend",
                                          "start 2 with -1", "ask 3"));
  LetEnd(1);
  EXPECT_TRUE(Precedes("drew 101", "start 3 with -1"));
  EXPECT_FALSE(Precedes("end 2", "start 3 with -1"));
  LetEnd(3);
  EXPECT_TRUE(Precedes("drew 102", "drew 103"));
}

TEST_F(Overlap, AStepThatMayNotHasTheDeviceToItselfAndRealTokens) {
  alone_ = 2;
  Submit(1, 5);
  Submit(2, kDrawnLast);
  Submit(3, kDrawnLast);
  Until("ask 2");
  LetEnd(3);
  EXPECT_THAT(Until("drew 103"),
              ElementsAre("ask 1", "begin", "start 1 with 5", "ask 2", "end 1", "drew 101", "begin",
                          "start 2 with 101", "end 2", "drew 102", "ask 3", "begin",
                          "start 3 with 102", "end 3", "drew 103"));
}

TEST_F(Overlap, ATurnThatIsNotExtendedLeavesTheDeviceIdle) {
  extends_ = false;
  Submit(1, 5);
  Submit(2, kDrawnLast);
  Until("extend");
  LetEnd(2);
  EXPECT_THAT(Until("start 2 with 101"),
              ElementsAre("ask 1", "begin", "start 1 with 5", "ask 2", "extend", "end 1",
                          "drew 101", "begin", "start 2 with 101"));
}

TEST_F(Overlap, AStepThatFailsDoesNotFailTheOneThatOverlapsIt) {
  failing_ = 1;
  Submit(1, 5);
  Submit(2, 6);
  Until("start 2 with 6");
  LetEnd(2);
  EXPECT_TRUE(Precedes("failed", "drew 102"));
}

class LostDevice : public testing::Test {
 protected:
  ~LostDevice() override { model_.Resume(); }

  void Submit(RequestId id) {
    engine_.Submit(id, {{.prompt = {1, 2, 3},
                         .sampling = std::make_shared<kernels::SamplingParams>(),
                         .max_tokens = 9}});
  }

  absl::Status ErrorOfRequest(RequestId id) { return errors_[id].get_future().get(); }

  const absl::Status want_ = absl::UnavailableError("rank 2 has died");
  ScriptedModel model_;
  std::array<std::promise<absl::Status>, 3> errors_;  // A second error would throw.
  Engine engine_{
      {.scheduler = {.pages = 8, .max_sequences = 1}, .batch_tokens = 8, .vocabulary = 256},
      model_.forward(),
      [this](const std::vector<Event>& events) {
        for (const Event& event : events) {
          if (!event.status.ok()) errors_[event.request].set_value(event.status);
        }
      }};
};

TEST_F(LostDevice, FailsRunningWaitingAndLaterRequestsThoughAStepIsStuck) {
  model_.Allow(0);
  Submit(0);
  Submit(1);
  ASSERT_TRUE(Eventually([&] { return model_.started() == 1; }));
  EXPECT_OK(engine_.DeviceLost());
  engine_.LoseDevice(absl::InternalError(want_.message()));
  engine_.LoseDevice(absl::InternalError("a later reason"));
  Submit(2);
  EXPECT_EQ(engine_.DeviceLost(), want_);
  for (const RequestId id : {0, 1, 2}) EXPECT_EQ(ErrorOfRequest(id), want_);
  model_.Resume();
  EXPECT_TRUE(Eventually([&] { return engine_.Stats().pages_in_use == 0; }));
}

TEST_F(LostDevice, IsKnownAtOnceToAnIdleEngine) {
  engine_.LoseDevice(want_);
  EXPECT_EQ(engine_.DeviceLost(), want_);
  Submit(0);
  EXPECT_EQ(ErrorOfRequest(0), want_);
  EXPECT_EQ(model_.started(), 0);
}

TEST_F(LostDevice, FollowsFromAStepThatIsUnavailable) {
  model_.FailSteps(want_);
  Submit(0);
  Submit(1);
  for (const RequestId id : {0, 1}) EXPECT_EQ(ErrorOfRequest(id), want_);
  EXPECT_EQ(engine_.DeviceLost(), want_);
}

}  // namespace
}  // namespace sardine::engine
