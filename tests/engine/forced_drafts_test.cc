// Text that a constraint forces is computed as a draft.
#include <gtest/gtest.h>

#include <future>

#include "engine/engine.h"
#include "tests/support/scripted_model.h"

namespace sardine::engine {
namespace {

// Allows just the bytes of a text, and offers those of `offer` in their place.
class FixedText : public Constraint {
 public:
  FixedText(std::string_view text, std::string_view offer) : text_(text), offer_(offer) {}

  std::shared_ptr<const kernels::TokenMask> allowed() const override {
    const auto mask = std::make_shared<kernels::TokenMask>(8);
    (*mask)[text_[0] / 32] = 1U << (text_[0] % 32);
    return mask;
  }
  absl::StatusOr<Ptr> After(int32_t token) const override { return QuicklyAfter(token); }
  Ptr QuicklyAfter(int32_t /*token*/) const override {
    return std::make_shared<FixedText>(text_.substr(1), offer_.substr(1));
  }
  std::vector<int32_t> Forced(int32_t most) const override {
    const std::string_view tokens = offer_.substr(0, most);
    return {tokens.begin(), tokens.end()};
  }

 private:
  const std::string_view text_;
  const std::string_view offer_;
};

// Nothing repeats, so the sequence's own text gives no draft.
constexpr std::string_view kForcedText = "abcdefghijklmnopqrstuvwxyzABCDEFG";

int64_t StepsToWrite(std::string_view offer, bool speculation) {
  ScriptedModel model;
  std::string text;
  std::promise<void> ended;
  Engine engine({.scheduler = {.pages = 8, .max_sequences = 1, .speculation = speculation},
                 .batch_tokens = 64,
                 .vocabulary = 256,
                 .cost = scheduler::StepCost()},
                model.forward(), [&](const std::vector<Event>& events) {
                  for (const Event& event : events) {
                    if (event.sampled.token != kernels::kNoToken)
                      text += static_cast<char>(event.sampled.token);
                    if (!event.status.ok() || event.finish != FinishReason::kNotYet)
                      ended.set_value();
                  }
                });
  EngineRequest request = {.prompt = {1, 2, 3},
                           .sampling = std::make_shared<kernels::SamplingParams>(),
                           .max_tokens = kForcedText.size()};
  request.constraint = std::make_shared<FixedText>(kForcedText, offer);
  engine.Submit(1, {request}, {});
  ended.get_future().wait();
  EXPECT_EQ(text, kForcedText);
  return model.started();
}

TEST(ForcedDrafts, SaveStepsAndChangeNothingWhenTheyAreWrong) {
  EXPECT_EQ(StepsToWrite(kForcedText, /*speculation=*/false), kForcedText.size());
  EXPECT_LE(StepsToWrite(kForcedText, /*speculation=*/true), 4);
  EXPECT_LE(StepsToWrite("abcde?ghijklmnopq??tuvwxyzABCDEF?", /*speculation=*/true), 8);
}

}  // namespace
}  // namespace sardine::engine
