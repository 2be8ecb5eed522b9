// The service and the engine under it, on a scripted model.
#include <random>

#include "base/busy.h"
#include "tests/server/service/generate_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(ServiceTest, ACharacterSplitAcrossTokensArrivesWholeOrRepaired) {
  Start();
  model_.SetScript({'k', 259, 0xA6, 0x8A, 2});
  EXPECT_THAT(Call(Request(9)).texts, ElementsAre("k", "", "", "\U0001F98A", ""));
  EXPECT_EQ(Call(Request(2)).choice().parts.text, "k\uFFFD");
  model_.SetScript({0xE2, 'x', 2});
  EXPECT_EQ(Call(Request(9)).choice().parts.text, "\uFFFDx");
}

TEST_F(ServiceTest, AStopStringNeverLeaksAndEndsTheWork) {
  Start();
  model_.SetScript({256, 257, 258, 'a'});
  GenerateRequest request = Request(50);
  request.stop = {"", "STOP"};
  const Generated reply = Call(request);
  EXPECT_THAT(reply.texts, ElementsAre("go ", "", ""));
  EXPECT_EQ(reply.choice().finish, engine::FinishReason::kStop);
  EXPECT_EQ(reply.whole.summary.value_or(GenerateSummary()).completion_tokens, 3);
  EXPECT_TRUE(Eventually([&] { return Idle(); }));

  request.max_tokens = 2;  // What was held back is text after all.
  EXPECT_EQ(Call(request).choice().parts.text, "go STO");
  request.max_tokens = 5;
  request.min_tokens = 4;
  EXPECT_EQ(Call(request).choice().parts.text, "go STOP nowaa");
}

TEST_F(ServiceTest, EosAndStopTokensAreKeptApart) {
  Start();
  for (const int32_t eos : {2, 7}) {
    model_.SetScript({'a', 'b', eos});
    const Generated reply = Call(Request(6));
    EXPECT_EQ(reply.choice().parts.text, "ab");
    EXPECT_EQ(reply.choice().tokens.size(), 3);
    EXPECT_EQ(reply.choice().finish, engine::FinishReason::kStop);
  }
  GenerateRequest request = Request(6);
  request.min_tokens = 5;
  EXPECT_EQ(Call(request).choice().tokens.size(), 6);
  request.min_tokens = 0;
  request.ignore_eos = true;
  EXPECT_EQ(Call(request).choice().finish, engine::FinishReason::kLength);
  request.stop_token_ids = {'b'};
  EXPECT_EQ(Call(request).choice().parts.text, "a");
}

TEST_F(ServiceTest, TheDefaultLengthIsTheRoomThatIsLeft) {
  Start();
  const Generated reply = Call(Request(std::nullopt, std::string(63, 'x')));
  EXPECT_EQ(reply.choice().parts.text, "a");
  EXPECT_EQ(reply.choice().finish, engine::FinishReason::kLength);
  EXPECT_THAT(ErrorOf(Call(Request(std::nullopt, std::string(64, 'x'))).status),
              HasSubstr("prompt is too long: prompt has 64 tokens, and max_model_len is 64"));
}

TEST_F(ServiceTest, ChoicesShareTheirPromptAndDrawApart) {
  Start();
  GenerateRequest request = Request(10, std::string(33, 'x'));
  request.temperature = 100;
  request.ignore_eos = true;
  request.n = 6;
  const Generated reply = Call(request);
  ASSERT_EQ(reply.whole.choices.size(), 6);
  EXPECT_NE(reply.whole.choices[4].tokens, reply.whole.choices[5].tokens);
  EXPECT_EQ(service_->GetLoad().scheduler.packed_tokens, 32 + 6 * 10);

  EXPECT_NE(Call(request).choice().tokens, reply.choice().tokens);
  request.seed = reply.whole.seed;
  request.n = 1;
  EXPECT_EQ(Call(request).choice().tokens, reply.choice().tokens);
}

TEST_F(ServiceTest, EchoScoresThePromptOnceInTheSameSequence) {
  Start();
  const std::string prompt = "abd" + std::string(37, 'x');
  GenerateRequest request = Request(2, prompt);
  request.echo = true;
  request.logprobs = 1;
  request.n = 3;
  for (int round = 1; round <= 2; ++round) {  // The second finds the prompt in the cache.
    const Generated reply = Call(request);
    const Echo& echo = *reply.choice().echo;
    EXPECT_EQ(echo.text, prompt);
    ASSERT_EQ(echo.tokens.size(), 40);
    EXPECT_EQ(echo.tokens[0], kernels::SampledToken{'a'});
    EXPECT_EQ(echo.tokens[1], (kernels::SampledToken{'b', 0, {{'b', 0}}}));
    EXPECT_EQ(echo.tokens[2], (kernels::SampledToken{'d', -50, {{'c', 0}}}));
    EXPECT_EQ(reply.whole.choices.at(2).parts.text, "aa");
    EXPECT_EQ(service_->GetLoad().scheduler.packed_tokens, round * (41 + 2 * 9));
  }
}

TEST_F(ServiceTest, EchoNeedsNoNewToken) {
  Start();
  for (const int length : {1, 5, 64}) {
    for (const bool logprobs : {false, true}) {
      GenerateRequest request = {.input = std::vector<int64_t>(length, 'x'), .max_tokens = 0};
      EXPECT_TRUE(absl::IsInvalidArgument(Call(request).status));
      request.echo = true;
      request.n = 2;
      if (logprobs) request.logprobs = 0;
      const Generated reply = Call(request);
      const Echo& echo = *reply.choice().echo;
      EXPECT_EQ(echo.text, std::string(length, 'x'));
      ASSERT_EQ(echo.tokens.size(), length);
      EXPECT_EQ(echo.tokens.back().logprob, logprobs && length > 1 ? -50 : 0);
      EXPECT_EQ(reply.whole.choices.at(1).finish, engine::FinishReason::kLength);
      EXPECT_TRUE(reply.choice().tokens.empty());
    }
  }
  EXPECT_EQ(service_->GetLoad().scheduler.packed_tokens, 1 + 4 + 63);
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(ServiceTest, ANewMessageIsDecodedAloneAndAContinuedOneIsNot) {
  tokenizer_ = text::TinyTokenizer::SentencePiece({"▁is", "▁"}).Build();
  const TempDir folder;
  folder.Write("chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
  ASSERT_OK_AND_ASSIGN(
      chat_, chat::ChatTemplate::Load(text::TemplateSources::Read(folder.path()), *tokenizer_, {}));
  Start();
  model_.SetScript({256});
  const auto text = [&](chat::Chat chat) {
    const Generated reply = Call({.input = std::move(chat), .temperature = 0, .max_tokens = 2});
    return reply.status.ok() ? reply.choice().parts.text : ErrorOf(reply.status);
  };
  EXPECT_EQ(text({{{"user", "it"}}}), "is is");
  EXPECT_EQ(text({.messages = {{"assistant", "it"}}, .continue_final_message = true}), " is is");
  EXPECT_THAT(text({}), HasSubstr("messages is empty"));
  EXPECT_THAT(text({{{"user", std::string(99, 'x')}}}), HasSubstr("prompt is too long: chat has"));
}

TEST_F(ServiceTest, NanLogitsOrAFailedStepFailTheRequestAndNotTheServer) {
  Start();
  model_.SetScript({'a', 'b', kernels::kNoToken});
  Pending fine = Send(Request(2));
  EXPECT_THAT(ErrorOf(Call(Request(9)).status), HasSubstr("not finite"));
  EXPECT_EQ(fine.reply.get().choice().parts.text, "ab");

  const std::string prompt(40, 'y');
  model_.FailSteps(absl::InternalError("device lost"));
  EXPECT_EQ(ErrorOf(Call(Request(2, prompt)).status), "device lost");
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
  model_.FailSteps(absl::OkStatus());
  EXPECT_EQ(Call(Request(2, prompt)).choice().parts.text, "ab");
  EXPECT_EQ(service_->GetLoad().scheduler.cached_tokens, 0);
}

// The script copies the prompt, so each way to end comes in the middle of a draft.
TEST_F(ServiceTest, DraftsChangeNoDelta) {
  const std::string text = "abcdefghijk\x02mnop";
  std::vector<GenerateRequest> requests(8, Request(20, text));
  requests[1].max_tokens = 8;
  requests[2].stop = {"ghi"};
  requests[3].stop_token_ids = {'h'};
  requests[4].min_tokens = 14;
  requests[5].logprobs = 2;
  requests[5].echo = true;
  requests[6].n = 3;
  requests[7].ignore_eos = true;
  requests[7].max_tokens.reset();
  const auto replies = [&](bool speculation, bool poisoned) {
    speculation_ = speculation;
    Start();
    std::vector<int32_t> script(text.begin(), text.end());
    if (poisoned) script[9] = kernels::kNoToken;
    model_.SetScript(script);
    std::vector<std::tuple<absl::Status, std::string, std::vector<kernels::SampledToken>,
                           engine::FinishReason>>
        all;
    for (const GenerateRequest& request : requests) {
      if (poisoned && request.n > 1)
        continue;  // How far its other choices get is a matter of luck.
      const Generated reply = Call(request);
      for (const ChoiceDelta& choice : reply.whole.choices) {
        all.emplace_back(reply.status, choice.parts.text, choice.tokens, choice.finish);
      }
    }
    EXPECT_TRUE(Eventually([&] { return Idle(); }));
    EXPECT_EQ(service_->GetLoad().scheduler.accepted_tokens > 20, speculation);
    return all;
  };
  for (const bool poisoned : {false, true}) {
    const auto plain = replies(false, poisoned);
    EXPECT_EQ(std::get<absl::Status>(plain[0]).ok(), !poisoned);
    EXPECT_EQ(std::get<std::string>(plain[2]), "abcdef");
    EXPECT_EQ(replies(true, poisoned), plain);
  }
}

TEST_F(ServiceTest, NoStepIsPlannedForARequestAfterItIsCancelled) {
  Start();
  model_.Allow(5);
  const Pending pending = Send(Request(60));
  // Step 6 is held, and step 7 is planned behind it.
  ASSERT_TRUE(Eventually([&] { return service_->GetLoad().scheduler.steps == 7; }));
  service_->Cancel(pending.id);
  model_.Resume();
  ASSERT_TRUE(Eventually([&] { return Idle(); }));
  EXPECT_EQ(model_.started(), 7);
}

TEST_F(ServiceTest, AFullQueueRefusesAndRecovers) {
  Start({.max_queue = 2, .max_input_bytes = 1 << 20});
  model_.Allow(0);
  GenerateRequest five = Request(3);
  five.n = 5;
  const Pending first = Send(five);
  GenerateRequest two = Request(3);
  two.n = 2;
  Pending second = Send(two);
  EXPECT_TRUE(IsBusy(Call(Request(3)).status));
  Pending other = Send(Request(3), {.tenant = "other"});
  service_->Cancel(first.id);
  const absl::Status large = Call(Request(3, std::string(1 << 20, 'x'))).status;
  EXPECT_THAT(ErrorOf(large), HasSubstr("1048576 bytes"));
  EXPECT_FALSE(IsBusy(large));
  Pending third = Send(two);
  model_.Resume();
  for (Pending* each : {&second, &third, &other}) EXPECT_OK(each->reply.get().status);
  five.n = 7;  // More than the whole queue.
  EXPECT_EQ(Call(five).whole.choices.size(), 7);
}

TEST_F(ServiceTest, AnotherTenantStartsWithinThreeStepsOfOneThatHasEveryPlace) {
  Start();
  model_.Allow(5);
  GenerateRequest heavy = Request(12);
  heavy.n = 40;
  Pending first = Send(heavy);
  ASSERT_TRUE(Eventually([&] { return service_->GetLoad().scheduler.steps == 7; }));
  Pending light = Send(Request(4), {.tenant = "other"});
  ASSERT_TRUE(Eventually([&] { return service_->GetLoad().scheduler.waiting == 40 - 4 + 1; }));
  model_.Allow(7 + 4);
  ASSERT_EQ(light.reply.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(light.reply.get().choice().parts.text, "aaaa");
  model_.Resume();
  EXPECT_EQ(first.reply.get().whole.choices.at(39).parts.text, std::string(12, 'a'));
}

TEST_F(ServiceTest, ARequestThatDoesNotStartInTimeIsRefusedButOneThatHasStartedGoesOn) {
  constexpr std::chrono::milliseconds kTimeout(500);
  Start({.queue_timeout = kTimeout});
  model_.Allow(0);
  Pending started = Send(Request(5));
  ASSERT_TRUE(Eventually([&] { return model_.started() == 1; }));
  Pending late = Send(Request(5));
  std::this_thread::sleep_for(kTimeout);
  model_.Resume();
  const absl::Status refusal = late.reply.get().status;
  EXPECT_TRUE(IsBusy(refusal));
  EXPECT_THAT(ErrorOf(refusal), HasSubstr("longer than queue-timeout, 0.5 s; try again later"));
  EXPECT_EQ(started.reply.get().choice().parts.text, "aaaaa");
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(ServiceTest, HealthFailsWhileAStepIsStuck) {
  Start({.step_timeout = std::chrono::milliseconds(20)});
  EXPECT_TRUE(service_->Progress().ok());
  model_.Allow(0);
  Pending pending = Send(Request(1));
  EXPECT_TRUE(Eventually([&] { return !service_->Progress().ok(); }));
  EXPECT_TRUE(absl::IsUnavailable(Call(Request(1)).status));
  model_.Resume();
  EXPECT_OK(pending.reply.get().status);
  EXPECT_TRUE(service_->Progress().ok());
}

TEST_F(ServiceTest, ADrainFinishesQueuedRequestsAndRefusesNewOnes) {
  Start();
  model_.Allow(0);
  std::vector<Pending> pending(10);
  for (Pending& one : pending) one = Send(Request(5));
  service_->StopAccepting();
  EXPECT_TRUE(absl::IsUnavailable(Call(Request(1)).status));
  EXPECT_FALSE(service_->Drain(std::chrono::milliseconds(1)));
  model_.Resume();
  EXPECT_TRUE(service_->Drain(std::chrono::minutes(1)));
  for (Pending& one : pending) EXPECT_EQ(one.reply.get().choice().parts.text, "aaaaa");
}

TEST_F(ServiceTest, ManyClientsWithRandomCancelsLeaveNothingBehind) {
  speculation_ = true;
  Start();
  model_.SetScript({'a', 256, 257, 258, 'b'});
  std::vector<std::jthread> clients;
  clients.reserve(4);
  for (int client = 0; client < 4; ++client) {
    clients.emplace_back([this, client] {
      std::mt19937 random(client);
      for (int i = 0; i < 150; ++i) {
        GenerateRequest request = Request(20, std::string(1 + random() % 40, 'x'));
        request.n = 1 + random() % 3;
        request.stop = {"STOP"};
        Pending pending = Send(request);
        if (random() % 20 == 0)
          service_->Run<ClearCachesJob>({}, [](const auto& done) { EXPECT_OK(done); });
        if (random() % 2 == 0) {
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 400));
          service_->Cancel(pending.id);
          continue;
        }
        const Generated reply = pending.reply.get();
        ASSERT_EQ(reply.whole.choices.size(), request.n);
        for (const ChoiceDelta& choice : reply.whole.choices) ASSERT_EQ(choice.parts.text, "ago ");
      }
    });
  }
  clients.clear();
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

}  // namespace
}  // namespace sardine::service
