// A call while it waits for its pictures' vectors.

#include "base/busy.h"
#include "tests/server/images/scripted_pictures.h"
#include "tests/server/images/test_images.h"
#include "tests/server/service/generate_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

using ::testing::HasSubstr;

class ChatPicturesTest : public ServiceTest {
 protected:
  void See(ServiceOptions options = {}) {
    text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel({});
    processor_ = std::make_unique<ScriptedProcessor>(tiny.Add("<image>"));
    tokenizer_ = tiny.Build();
    const text::TemplateSources sources = {
        "{% for p in messages[0].content %}{{ p.text or '<image>' }}{% endfor %}"};
    chat_ = chat::ChatTemplate::Load(sources, *tokenizer_, {}).value();
    info_.pictures = processor_.get();
    info_.config.vocabulary = kVocabulary;
    info_.memory.context = 64;
    const engine::EngineOptions engine = {
        {.pages = 16, .max_sequences = 4}, 16, tokenizer_->size()};
    tower_.Hold();
    service_ = std::make_unique<Service>(ServedModel{"script", info_, *tokenizer_, plans_, engine,
                                                     model_.forward(), chat_.get(), &tower_},
                                         std::move(options));
  }

  void TearDown() override { service_.reset(); }

  static GenerateRequest About(std::vector<chat::Image> images) {
    return {.input = chat::Chat{.messages = {Showing("user", std::move(images), "?")}},
            .temperature = 0,
            .max_tokens = 2};
  }

  vision::EncodeRequest NextToEncode() {
    SARDINE_CHECK(Eventually([&] { return tower_.held() > 0; }));
    return tower_.TakeHeld();
  }

  std::unique_ptr<ScriptedProcessor> processor_;
  ScriptedSeeingWeights tower_;
};

TEST_F(ChatPicturesTest, CallsThatWaitHoldUpNoOther) {
  See();
  std::vector<Pending> waiting(20);
  for (Pending& pending : waiting) pending = Send(About({PngImage(2, 2)}));
  ASSERT_TRUE(Eventually([&] { return tower_.held() == waiting.size(); }));
  EXPECT_EQ(Call(Request(2)).choice().parts.text, "aa");
  while (tower_.held() > 0) ScriptedSeeingWeights::Answer(tower_.TakeHeld());
  for (Pending& pending : waiting) EXPECT_EQ(pending.reply.get().whole.prompt_tokens, 9);
  EXPECT_TRUE(Eventually([&] { return Idle() && !tower_.in_use(); }));
}

TEST_F(ChatPicturesTest, ACancelledCallGivesBackItsBytesAndItsWeights) {
  See({.max_input_bytes = 1 << 20});
  const auto large = [] { return About({PngImage(1, 1, "image", 400'000)}); };
  const Pending first = Send(large());
  const vision::EncodeRequest held = NextToEncode();
  EXPECT_TRUE(IsBusy(Call(large()).status));
  EXPECT_FALSE(held.ended());

  service_->Cancel(first.id);
  EXPECT_TRUE(held.ended());
  EXPECT_TRUE(Eventually([&] { return Idle() && !tower_.in_use(); }));
  ScriptedSeeingWeights::Answer(held);
  Pending second;
  ASSERT_TRUE(Eventually([&] {  // A worker may still be counting the refused one.
    if (!second.reply.valid() ||
        second.reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      second = Send(large());
    }
    return tower_.held() > 0;
  }));
  ScriptedSeeingWeights::Answer(tower_.TakeHeld());
  EXPECT_OK(second.reply.get().status);
}

TEST_F(ChatPicturesTest, TheQueuesTimeoutCountsTheWaitAndNotTheEncoding) {
  See({.queue_timeout = std::chrono::seconds(1)});
  Pending served = Send(About({PngImage(1, 1)}));
  const vision::EncodeRequest begun = NextToEncode();
  begun.started();
  Pending starved = Send(About({PngImage(1, 1)}));
  const vision::EncodeRequest waiting = NextToEncode();
  ASSERT_TRUE(Eventually(waiting.ended));
  EXPECT_THAT(ErrorOf(starved.reply.get().status), HasSubstr("longer than queue-timeout"));
  EXPECT_FALSE(begun.ended());
  ScriptedSeeingWeights::Answer(begun);
  EXPECT_OK(served.reply.get().status);
}

TEST_F(ChatPicturesTest, TheTowerGetsNothingThatIsRefusedOrCutOff) {
  See();
  GenerateRequest request = About({PngImage(20, 3, "first"), PngImage(2, 1, "second")});
  EXPECT_THAT(ErrorOf(Call(request).status), HasSubstr("prompt is too long: chat has 71 tokens"));
  request.truncate_prompt_tokens = 40;
  request.format = grammar::ResponseFormat::Regex("(", "regex");
  EXPECT_FALSE(Call(request).status.ok());
  EXPECT_EQ(tower_.held(), 0);

  request.format.reset();
  Pending cut = Send(request);
  const vision::EncodeRequest held = NextToEncode();
  ASSERT_EQ(held.pictures.size(), 1);
  EXPECT_EQ(held.pictures[0].field, "second");
  ScriptedSeeingWeights::Answer(held);
  EXPECT_EQ(cut.reply.get().whole.prompt_tokens, 6);
}

TEST_F(ChatPicturesTest, TheTowerMayFailACallOrOutliveTheService) {
  See();
  Pending failed = Send(About({PngImage(1, 1)}));
  NextToEncode().done(Invalid("image is cut short"));
  EXPECT_THAT(ErrorOf(failed.reply.get().status), HasSubstr("image is cut short"));

  const Pending orphan = Send(About({PngImage(1, 1)}));
  const vision::EncodeRequest held = NextToEncode();
  service_.reset();
  EXPECT_FALSE(tower_.in_use());
  EXPECT_TRUE(held.ended());
  ScriptedSeeingWeights::Answer(held);
}

}  // namespace
}  // namespace sardine::service
