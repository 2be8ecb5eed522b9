// The soak, for the sanitizers: every call of the service at once, with cancels, time-outs and bad
// requests. tests/e2e/test_soak.py does the same to the whole server.
#include <atomic>
#include <deque>
#include <future>
#include <random>
#include <thread>

#include "absl/strings/str_join.h"
#include "base/busy.h"
#include "base/status.h"
#include "tests/server/service/service_fixture.h"
#include "tests/support/eventually.h"

namespace sardine::service {
namespace {

#ifdef SARDINE_TSAN
constexpr std::chrono::seconds kSoakTime(60);
#else
constexpr std::chrono::seconds kSoakTime(3);
#endif
constexpr int kSoakCases = 210;

// What became of one call.
struct Ending {
  void End(absl::StatusOr<std::string> answer) {
    ASSERT_FALSE(ended.exchange(true)) << "it ended twice";
    promise.set_value(std::move(answer));
  }

  std::atomic<bool> ended = false;
  std::promise<absl::StatusOr<std::string>> promise;
  std::future<absl::StatusOr<std::string>> answer = promise.get_future();
};

template <typename T, typename Spell>
Callback<T> EndWith(const std::shared_ptr<Ending>& ending, Spell spell) {
  return [=](absl::StatusOr<T> reply) {
    reply.ok() ? ending->End(spell(*reply)) : ending->End(reply.status());
  };
}

std::string SpellChoices(const GenerateDelta& whole) {
  std::string all;
  for (const ChoiceDelta& choice : whole.choices) {
    all += Cat("|", choice.parts.text);
    for (const tools::CallDelta& call : choice.parts.calls) all += Cat(call.id, call.arguments);
    for (const kernels::SampledToken& token : choice.tokens)
      all += Cat(" ", token.token, ":", token.logprob);
  }
  return all;
}

class SoakTest : public ServiceFixture {
 protected:
  engine::RequestId StartGenerating(int number, const std::string& text,
                                    const std::shared_ptr<Ending>& ending) {
    GenerateRequest request = {.input = text,
                               .temperature = 10,
                               .seed = number,
                               .max_tokens = 1 + number % 60,
                               .stop = {"STOP"},
                               .logprobs = 1,
                               .n = 1 + number % 4};
    if (number % 3 == 0)
      request.format = grammar::ResponseFormat::Regex(Cat("[a-z]{", number % 50, "}"), "regex");
    if (number % 13 == 0) request.format = grammar::ResponseFormat::Regex("[", "regex");
    if (number % 17 == 0) request.top_p = 2;
    if (number % 11 == 0) {
      request.input = chat::Chat{.messages = {{"user", text}}, .tools = {{"tide"}}};
      request.tool_choice.name = "tide";
    }
    return service_->Run<GenerateJob>(
        request, [ending, whole = GenerateDelta()](absl::StatusOr<GenerateDelta> delta) mutable {
          if (!delta.ok()) return ending->End(delta.status());
          EXPECT_FALSE(ending->ended);
          whole.Append(*std::move(delta));
          if (whole.summary) ending->End(SpellChoices(whole));
        });
  }

  // Texts share their starts, and some are too long or make the model fail.
  engine::RequestId StartCase(int number, const std::shared_ptr<Ending>& ending) {
    const std::string text = std::string(number % 19 == 0 ? 600 : number % 70, 'x') + Cat(number);
    const Input other =
        number % 5 == 0 ? Input(std::vector<int64_t>{ScriptedModel::kPoison, 1}) : text;
    switch (number % 10) {
      case 0:
      case 1:
        return service_->Run<ScoreJob>({text, {other, "ab"}},
                                       EndWith<ScoreReply>(ending, [](const auto& r) {
                                         return Cat(r.scores[0].logprob, " ", r.scores[1].logprob);
                                       }));
      case 2:
        return service_->Run<EmbedJob>({{text, other}},
                                       EndWith<EmbedReply>(ending, [](const auto& r) {
                                         return absl::StrJoin(r.vectors[0], " ");
                                       }));
      case 3:
        return service_->Run<TokenizeJob>(
            {text}, EndWith<std::vector<int32_t>>(
                        ending, [](const auto& r) { return absl::StrJoin(r, " "); }));
      case 4:
        return service_->Run<ClearCachesJob>(
            {}, EndWith<std::monostate>(ending, [](auto) { return ""; }));
      default:
        return StartGenerating(number, text, ending);
    }
  }

  void RunClient(int seed, engine::Clock::time_point until) {
    std::mt19937 random(seed);
    while (engine::Clock::now() < until && !HasFailure()) {
      const int number = static_cast<int>(random() % kSoakCases);
      const auto ending = std::make_shared<Ending>();
      const engine::RequestId id = StartCase(number, ending);
      service_->GetLoad();
      if (random() % 3 == 0) {
        ending->answer.wait_for(std::chrono::microseconds(random() % 2000));
        service_->Cancel(id);
        continue;
      }
      ASSERT_EQ(ending->answer.wait_for(std::chrono::minutes(2)), std::future_status::ready);
      const absl::StatusOr<std::string> answer = ending->answer.get();
      if (IsBusy(answer.status())) continue;
      ASSERT_EQ(answer, solo_[number]) << number;
      ++checked_;
    }
  }

  std::vector<absl::StatusOr<std::string>> solo_;
  std::atomic<int> checked_ = 0;
};

TEST_F(SoakTest, EachCallEndsOnceAsItDoesAloneAndEveryPageComesBack) {
  const TempDir folder;
  folder.Write("chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
  chat_ =
      chat::ChatTemplate::Load(text::TemplateSources::Read(folder.path()), *tokenizer_, {}).value();
  speculation_ = true;
  model_.SetScript({'x', 'x', 'x', 'a', 256, 257, 258, 'x'});
  Start({}, 512);
  for (int number = 0; number < kSoakCases; ++number) {
    const auto ending = std::make_shared<Ending>();
    StartCase(number, ending);
    solo_.push_back(ending->answer.get());
  }
  const auto good = std::ranges::count_if(solo_, [](const auto& answer) { return answer.ok(); });
  ASSERT_TRUE(good > kSoakCases / 2 && good < kSoakCases) << good;

  Start({.max_queue = 6, .queue_timeout = std::chrono::milliseconds(50)}, 512);
  const engine::Clock::time_point until = engine::Clock::now() + kSoakTime;
  std::deque<std::jthread> clients;
  for (int seed = 0; seed < 8; ++seed) clients.emplace_back([=, this] { RunClient(seed, until); });
  clients.clear();
  EXPECT_GT(checked_, 0);
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
  EXPECT_TRUE(service_->Drain(std::chrono::minutes(1)));
}

}  // namespace
}  // namespace sardine::service
