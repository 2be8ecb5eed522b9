// What the engine does while another thread finds a choice's next mask.
#include <gtest/gtest.h>

#include <deque>
#include <map>

#include "engine/engine.h"
#include "tests/support/eventually.h"
#include "tests/support/scripted_model.h"

namespace sardine::engine {
namespace {

// Allows one token, then the next id, and so on. It is never quick, and fails after 'z'.
class Alphabet : public Constraint {
 public:
  explicit Alphabet(int32_t next) : next_(next) {}

  std::shared_ptr<const kernels::TokenMask> allowed() const override {
    const auto mask = std::make_shared<kernels::TokenMask>(8);
    (*mask)[next_ / 32] = 1U << (next_ % 32);
    return mask;
  }
  absl::StatusOr<Ptr> After(int32_t token) const override {
    if (token == 'z') return absl::InvalidArgumentError("no more letters");
    return std::make_shared<Alphabet>(token + 1);
  }
  Ptr QuicklyAfter(int32_t /*token*/) const override { return nullptr; }

 private:
  const int32_t next_;
};

class SlowMasksTest : public testing::Test {
 protected:
  static constexpr int32_t kPages = 4;

  struct Seen {
    std::string text;
    absl::Status status;
    bool ended = false;
  };

  // With no first letter, it is free.
  void Submit(RequestId id, int32_t prompt_tokens, int32_t max_tokens, char first = 0,
              std::string_view expected = "") {
    EngineRequest request = {.prompt = std::vector(prompt_tokens, static_cast<int32_t>(id)),
                             .sampling = std::make_shared<kernels::SamplingParams>(),
                             .max_tokens = max_tokens};
    if (first != 0) request.constraint = std::make_shared<Alphabet>(first);
    if (!expected.empty()) request.expected.emplace_back(expected.begin(), expected.end());
    const auto offload = [this](std::function<void()> work) {
      const std::scoped_lock lock(mutex_);
      offloaded_.push_back(std::move(work));
    };
    engine_.Submit(id, {request}, {.offload = offload});
  }

  std::function<void()> NextWork() {
    std::function<void()> work = [] {};
    EXPECT_TRUE(Eventually([&] {
      const std::scoped_lock lock(mutex_);
      if (offloaded_.empty()) return false;
      work = std::move(offloaded_.front());
      offloaded_.pop_front();
      return true;
    }));
    return work;
  }

  Seen SoFar(RequestId id) {
    const std::scoped_lock lock(mutex_);
    return seen_[id];
  }

  Seen AtEnd(RequestId id) {
    EXPECT_TRUE(Eventually([&] { return SoFar(id).ended; }));
    return SoFar(id);
  }

  bool PagesComeBack() {
    return Eventually([&] { return engine_.Stats().pages_in_use == 0; });
  }

  void Note(const std::vector<Event>& events) {
    const std::scoped_lock lock(mutex_);
    for (const Event& event : events) {
      Seen& seen = seen_[event.request];
      if (event.sampled.token != kernels::kNoToken)
        seen.text += static_cast<char>(event.sampled.token);
      seen.status = event.status;
      seen.ended = !event.status.ok() || event.finish != FinishReason::kNotYet;
    }
  }

  std::mutex mutex_;
  std::deque<std::function<void()>> offloaded_;
  std::map<RequestId, Seen> seen_;
  ScriptedModel model_;
  Engine engine_{{{.pages = kPages, .max_sequences = 4}, /*batch_tokens=*/64, /*vocabulary=*/256},
                 model_.forward(),
                 [this](const std::vector<Event>& events) { Note(events); }};
};

TEST_F(SlowMasksTest, OnlyItsOwnChoiceWaits) {
  Submit(1, 3, 3, 'p');
  const std::function<void()> work = NextWork();
  Submit(2, 3, 5);
  EXPECT_EQ(AtEnd(2).text, "aaaaa");
  EXPECT_EQ(SoFar(1).text, "p");
  work();
  NextWork()();
  EXPECT_EQ(AtEnd(1).text, "pqr");
}

TEST_F(SlowMasksTest, AChoiceThatIsPreemptedMeanwhileGoesOnFromWhereItWas) {
  model_.Allow(0);
  Submit(1, 3, kPages * kernels::kPageTokens - 3);
  Submit(2, 3, 3, 'p');
  model_.Resume();
  const std::function<void()> work = NextWork();
  EXPECT_TRUE(AtEnd(1).status.ok());
  EXPECT_TRUE(Eventually([&] { return engine_.Stats().preemptions > 0; }));
  work();
  NextWork()();
  EXPECT_EQ(AtEnd(2).text, "pqr");
}

TEST_F(SlowMasksTest, WorkForARequestThatWasCancelledChangesNothing) {
  Submit(1, 3, 3, 'p');
  const std::function<void()> work = NextWork();
  engine_.Cancel(1);
  Submit(2, 3, 1);
  AtEnd(2);
  EXPECT_TRUE(PagesComeBack());
  work();
  Submit(3, 3, 2);
  EXPECT_EQ(AtEnd(3).text, "aa");
  EXPECT_EQ(SoFar(1).text, "p");
}

TEST_F(SlowMasksTest, AnExpectedOutputIsNotCutAtEachSlowMask) {
  Submit(1, 3, 6, 'p', "pqrst");
  NextWork()();
  EXPECT_EQ(AtEnd(1).text, "pqrstu");
  EXPECT_EQ(engine_.Stats().steps, 2);
}

TEST_F(SlowMasksTest, AMaskThatCannotBeFoundFailsItsRequest) {
  Submit(1, 3, 3, 'z');
  NextWork()();
  EXPECT_EQ(AtEnd(1).status.message(), "no more letters");
  EXPECT_TRUE(PagesComeBack());
}

}  // namespace
}  // namespace sardine::engine
