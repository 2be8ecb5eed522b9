// OpenAI's completions and chats over a scripted model, with no socket.

#include <random>

#include "absl/strings/str_join.h"
#include "base/busy.h"
#include "tests/server/api/api_fixture.h"

namespace sardine::api {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr int32_t kFoxStart = 259;  // F0 9F, of F0 9F A6 8A.

TEST_F(ApiTest, ACharacterThatIsSplitAcrossTokensComesWholeAndItsBytesComeApart) {
  Serve();
  model_.SetScript({'k', kFoxStart, 0xA6, 0x8A, '!', 2});
  EXPECT_THAT(Complete(R"("prompt": "o", "stream": true)").texts(),
              ElementsAre("k", "", "", "🦊", "!", "", "[DONE]"));
  const Json choice = Complete(R"("prompt": "o", "logprobs": 0)").choice();
  EXPECT_EQ(choice["text"].String().value(), "k🦊!");
  EXPECT_EQ(choice["logprobs"]["text_offset"].Brief(), "[0,1,1,1,2,3]");
  EXPECT_EQ(At(choice["logprobs"]["tokens"], 1).String().value(), R"(bytes:\xf0\x9f)");

  const Json entries = Talk(R"("logprobs": true)").choice()["logprobs"]["content"];
  EXPECT_EQ(At(entries, 1)["bytes"].Brief(), "[240,159]");
  EXPECT_EQ(At(entries, 2)["bytes"].Brief(), "[166]");
  EXPECT_EQ(At(entries, 3)["bytes"].Brief(), "[138]");
}

TEST_F(ApiTest, InvalidUtf8BecomesTheReplacementCharacter) {
  Serve();
  model_.SetScript({0xE2, 'x', kFoxStart});
  const std::string members = R"("prompt": "o", "max_tokens": 3)";
  EXPECT_EQ(Complete(members).choice()["text"].String().value(), "\uFFFDx\uFFFD");
  EXPECT_THAT(Complete(members + R"(, "stream": true)").texts(),
              ElementsAre("", "\uFFFDx", "\uFFFD", "[DONE]"));
}

TEST_F(ApiTest, LeadingSpacesStayAndOffsetsPassOverWhatTheTokenizerAdded) {
  text::TinyTokenizer tiny = text::TinyTokenizer::SentencePiece({"▁", "▁is", "▁hot"});
  tiny.post_processor = Cat(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [)",
                            tiny.Add("<s>"), "]}}}");
  tokenizer_ = tiny.Build();
  Serve();
  model_.SetScript({257, 258});
  const std::string members = R"("prompt": "T e", "max_tokens": 2, "logprobs": 0)";
  EXPECT_EQ(Complete(members).choice()["text"].String().value(), " is hot");
  const Json echoed = Complete(members + R"(, "echo": true)").choice();
  EXPECT_EQ(echoed["text"].String().value(), "T e is hot");
  EXPECT_EQ(echoed["logprobs"]["text_offset"].Brief(), "[0,0,0,1,2,3,6]");
}

TEST_F(ApiTest, TheStartOfAStopStringNeverLeaksAndAnEmptyOneIsNone) {
  Serve();
  model_.SetScript({256, 257, 258, 2});
  const Answer stream = Complete(R"("prompt": "o", "stop": "STOP", "stream": true)");
  EXPECT_THAT(stream.texts(), ElementsAre("go ", "", "", "[DONE]"));
  EXPECT_EQ(stream.events()[2].choice()["finish_reason"].Brief(), R"("stop")");
  for (const char* stop : {R"("")", R"([""])", "[]"}) {
    EXPECT_EQ(Complete(Cat(R"("prompt": "o", "stop": )", stop)).choice()["text"].String().value(),
              "go STOP now");
  }
}

TEST_F(ApiTest, TheDefaultLengthIsSixteenOrWhatTheContextLeaves) {
  Serve();
  const auto length = [&](const Answer& answer) {
    EXPECT_EQ(answer.choice()["finish_reason"].Brief(), R"("length")");
    return answer.json()["usage"]["completion_tokens"].Brief();
  };
  EXPECT_EQ(length(Complete(Prompt(1))), "16");
  EXPECT_EQ(length(Complete(Prompt(1) + R"(, "min_tokens": 20)")), "20");
  EXPECT_EQ(length(Complete(Prompt(63))), "1");
  EXPECT_EQ(length(Talk(R"("max_tokens": null)")), "62");
  EXPECT_EQ(length(Talk(R"("max_tokens": 9, "max_completion_tokens": 3)")), "3");
  EXPECT_THAT(Complete(Prompt(64)).error(), StartsWith("400 prompt context_length_exceeded"));
  EXPECT_THAT(Complete(Prompt(70) + R"(, "stream": true)").error(),
              HasSubstr("prompt is too long: prompt has 70 tokens, and max_model_len is 64"));
}

TEST_F(ApiTest, AStreamThatFailsEndsWithAnErrorAndNoDone) {
  Serve();
  model_.SetScript({'a', kernels::kNoToken});
  const std::vector<Answer> events = Complete(R"("prompt": "o", "stream": true)").events();
  ASSERT_EQ(events.size(), 2);
  EXPECT_THAT(events[1].error(), StartsWith("200 - internal_error"));
  EXPECT_EQ(Complete(R"("prompt": "o")").status, 500);
}

TEST_F(ApiTest, SeveralPromptsAreAllAdmittedOrNoneIs) {
  Serve({.max_queue = 0});
  EXPECT_EQ(Complete(R"("prompt": ["a", "b"], "n": 3)").json()["choices"].size(), 6);
  model_.Allow(0);
  EXPECT_THAT(Complete(R"("prompt": ["fine", ""], "stream": true)").error(),
              HasSubstr("has no tokens; it needs at least 1 (in prompt 1)"));
  const auto holder = Begin(R"("prompt": ["a", "b"])");
  EXPECT_THAT(Complete(R"("prompt": ["c", "d", "e"], "stream": true)").error(),
              StartsWith("429 - queue_full"));
  const auto filler = Begin(R"("prompt": ["c", "d"])");
  model_.Resume();
  EXPECT_EQ(Await(holder).status, 200);
  EXPECT_EQ(Await(filler).status, 200);
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(ApiTest, TheEnginesRefusalOfAStreamIsAStatusWithItsTimeToRetry) {
  Serve();
  model_.FailSteps(BusyFor(std::chrono::seconds(7), "overloaded"));
  const auto writer = Begin(R"("prompt": ["a", "b"], "stream": true)");
  ASSERT_TRUE(Eventually([&] { return writer->Ended(); }));
  EXPECT_THAT(writer->Take(), StartsWith("HTTP/1.1 429 Too Many Requests\r\nRetry-After: 7\r\n"));
  model_.FailSteps(Exhausted("the device has no memory"));
  EXPECT_EQ(Complete(Prompt(1)).status, 429);
}

TEST_F(ApiTest, WhatARequestHoldsCountsAndWhatNeverFitsIsNotToldToRetry) {
  Serve({.max_input_bytes = 1 << 20});
  const auto prompts = [](size_t count) {
    const std::vector<std::string> all(count, R"("a")");
    return Cat(R"("max_tokens": 60, "prompt": [)", absl::StrJoin(all, ","), "]");
  };
  EXPECT_THAT(Complete(prompts(400)).error(),
              AllOf(StartsWith("400 - request_too_large"), HasSubstr("limit is 1048576 bytes")));
  EXPECT_EQ(model_.started(), 0);
  model_.Allow(0);
  const auto holder = Begin(prompts(200));
  ASSERT_TRUE(Eventually([&] { return model_.started() == 1; }));
  EXPECT_THAT(Complete(prompts(200)).error(), StartsWith("429 - queue_full"));
  holder->Close();
}

TEST_F(ApiTest, AReplyThatOutgrowsTheLimitFailsAndIsNotAbandoned) {
  struct Observer : service::ServiceObserver {
    void OnEnd(const std::string& /*key*/, service::Ending how) override { ending = how; }
    std::atomic<service::Ending> ending = service::Ending::kCompleted;
  };
  const auto observer = std::make_shared<Observer>();
  tokenizer_ = text::TinyTokenizer::ByteLevel({std::string(50'000, 'x')}).Build();
  Serve({.observer = observer});
  model_.SetScript({256});
  EXPECT_THAT(Complete(R"("prompt": "o", "n": 16, "max_tokens": 60)").error(),
              StartsWith("400 - reply_too_large"));
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
  EXPECT_EQ(observer->ending, service::Ending::kFailed);
}

TEST_F(ApiTest, AClientMayLeaveAtAnyMoment) {
  Serve();
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const auto writer = Begin(Cat(R"("prompt": ["a", "b", [1]], "n": 2, "logprobs": 1, "echo": )",
                                  round % 2 == 0 ? "true" : "false", R"(, "stream": )",
                                  round % 3 == 0 ? "false" : "true",
                                  R"(, "stream_options": {"continuous_usage_stats": true})"));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    writer->Close();
  }
  EXPECT_EQ(Complete(Prompt(1)).status, 200);
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(ApiTest, AClientThatLeavesEndsItsWorkWithinTheStepsInFlight) {
  Serve();
  model_.Allow(3);
  const auto writer = Begin(R"("prompt": ["a", "b"], "max_tokens": 60)");
  ASSERT_TRUE(Eventually([&] { return model_.started() == 4; }));
  writer->Close();
  EXPECT_EQ(Complete("\"n\": 0").status, 400);  // It follows the first through the same thread.
  model_.Resume();
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
  EXPECT_LE(model_.started(), 6);
}

TEST_F(ApiTest, HealthFailsWhileAStepIsStuck) {
  Serve({.step_timeout = std::chrono::milliseconds(20)});
  const auto health = [&] { return Await(Send({"GET", "/health", ""})).status; };
  EXPECT_EQ(health(), 200);
  model_.Allow(0);
  const auto writer = Begin(Prompt(1));
  EXPECT_TRUE(Eventually([&] { return health() == 503; }));
  model_.Resume();
  EXPECT_EQ(Await(writer).status, 200);
  EXPECT_TRUE(Eventually([&] { return health() == 200; }));
}

}  // namespace
}  // namespace sardine::api
