// What the engine does with a row whose key or value overflows the cache. The model's logits stay
// finite here, as a real model's may.
#include <gtest/gtest.h>

#include <atomic>
#include <string>

#include "engine/engine.h"
#include "tests/support/eventually.h"
#include "tests/support/scripted_model.h"
#include "tests/support/status_matchers.h"

namespace sardine::engine {
namespace {

// Serves requests whose rows overflow wherever an 'X' has one of some positions.
class OverflowingServer {
 public:
  struct Reply {
    std::string text;
    absl::Status status;
    int32_t cached_tokens = 0;
  };

  OverflowingServer(kernels::Range positions, bool speculation, std::string_view script)
      : positions_(positions),
        engine_({.scheduler = {.pages = 32, .max_sequences = 8, .speculation = speculation},
                 .batch_tokens = 16,
                 .vocabulary = 256,
                 .cost = scheduler::StepCost({.step = 1, .row = 0.001})},
                std::bind_front(&OverflowingServer::Forward, this),
                std::bind_front(&OverflowingServer::Note, this)) {
    model_.SetScript({script.begin(), script.end()});
  }

  // They all arrive before the first step ends.
  std::vector<Reply> Ask(const std::vector<std::string>& prompts, int32_t max_tokens) {
    replies_.assign(prompts.size(), {});
    open_ = std::ssize(prompts);
    model_.Allow(0);
    for (size_t i = 0; i < prompts.size(); ++i) {
      engine_.Submit(first_ + i, {{.prompt = {prompts[i].begin(), prompts[i].end()},
                                   .sampling = std::make_shared<kernels::SamplingParams>(),
                                   .max_tokens = max_tokens}});
    }
    model_.Resume();
    EXPECT_TRUE(Eventually([&] { return open_ == 0 && engine_.Stats().pages_in_use == 0; }));
    first_ += prompts.size();
    return replies_;
  }

  int overflows() const { return overflows_; }

 private:
  Executor::Result Forward(const kernels::Batch& batch,
                           std::span<const kernels::SamplingRequest> draws) {
    Executor::Result result = model_.forward().start(batch, draws)();
    for (int32_t row = 0; row < batch.rows(); ++row) {
      const int32_t position = batch.positions[row];
      if (batch.tokens[row] != 'X' || position < positions_.begin || position >= positions_.end) {
        continue;
      }
      result->overflowed.push_back(row);
      ++overflows_;
    }
    return result;
  }

  void Note(const std::vector<Event>& events) {
    for (const Event& event : events) {
      Reply& reply = replies_.at(event.request - first_);
      if (event.sampled.token != kernels::kNoToken)
        reply.text += static_cast<char>(event.sampled.token);
      reply.status = event.status;
      reply.cached_tokens = event.cached_tokens;
      if (!event.status.ok() || event.finish != FinishReason::kNotYet) --open_;
    }
  }

  const kernels::Range positions_;
  ScriptedModel model_;
  std::vector<Reply> replies_;
  RequestId first_ = 0;
  std::atomic<int64_t> open_ = 0;
  std::atomic<int> overflows_ = 0;
  Engine engine_;
};

TEST(Overflow, FailsEachRequestThatHasTheRowAndLeavesNoPageBehind) {
  OverflowingServer server({0, 100}, /*speculation=*/false, "ok");
  const std::string start(20, 'a');
  const std::string bad = start + "X" + std::string(40, 'b');
  for (int round = 0; round < 2; ++round) {
    const auto replies = server.Ask({bad, start + std::string(41, 'b'), bad + "c"}, 2);
    for (const int i : {0, 2}) {
      EXPECT_TRUE(absl::IsInternal(replies[i].status));
      EXPECT_THAT(ErrorOf(replies[i].status), testing::HasSubstr("use --kv-dtype scaled16"));
    }
    EXPECT_EQ(replies[1].text, "ok");
  }
  EXPECT_EQ(server.Ask({start}, 1)[0].cached_tokens, 16);
}

TEST(Overflow, ADraftedTokenFailsOnlyWhereTheSameTokenWouldWithNoDraft) {
  const std::string prompt = "abcdefgXhi abcd";
  const kernels::Range after_prompt = {static_cast<int32_t>(prompt.size()), 100};
  OverflowingServer wrong_draft(after_prompt, /*speculation=*/true, "efgzz");
  EXPECT_EQ(wrong_draft.Ask({prompt}, 8)[0].text, "efgzzzzz");
  EXPECT_GT(wrong_draft.overflows(), 0);

  for (const bool speculation : {false, true}) {
    OverflowingServer server(after_prompt, speculation, "efgXhi");
    const auto reply = server.Ask({prompt}, 8)[0];
    EXPECT_EQ(reply.text, "efgX");
    EXPECT_TRUE(absl::IsInternal(reply.status));
    EXPECT_EQ(server.Ask({prompt}, 4)[0].text, "efgX");
  }
}

}  // namespace
}  // namespace sardine::engine
