// Score, Embed and Rerank, through the service and the engine, on a scripted model.
#include <future>
#include <latch>
#include <numeric>
#include <random>

#include "tests/server/service/service_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ids = std::vector<int64_t>;
using Vector = std::vector<float>;
using Vectors = std::vector<Vector>;

constexpr int32_t kCls = 256;
constexpr int32_t kSep = 257;

template <typename Reply>
struct PendingJob {
  engine::RequestId id = 0;
  std::future<absl::StatusOr<Reply>> reply;
};

class JobsTest : public ServiceFixture {
 protected:
  template <typename JobType, typename Reply = typename JobType::Reply>
  PendingJob<Reply> Send(typename JobType::Request request) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
    PendingJob<Reply> pending = {.reply = promise->get_future()};
    pending.id = service_->Run<JobType>(std::move(request), [promise](absl::StatusOr<Reply> reply) {
      promise->set_value(std::move(reply));
    });
    return pending;
  }

  absl::StatusOr<ScoreReply> Score(ScoreRequest request) {
    return Send<ScoreJob>(std::move(request)).reply.get();
  }
  absl::StatusOr<EmbedReply> Embed(EmbedRequest request) {
    return Send<EmbedJob>(std::move(request)).reply.get();
  }
  absl::StatusOr<RerankReply> Rerank(RerankRequest request) {
    return Send<RerankJob>(std::move(request)).reply.get();
  }
  Vectors VectorsOf(EmbedRequest request) {
    absl::StatusOr<EmbedReply> reply = Embed(std::move(request));
    EXPECT_OK(reply);
    return reply.value_or(EmbedReply()).vectors;
  }

  void BeAnEncoder() {
    info_.config.encoder = true;
    info_.config.head = model::Head::kNone;
    info_.config.segments = 2;
  }

  // Bytes between <C> and <S>.
  void UseBertTokenizer() {
    text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel();
    tiny.Add("<C>");
    tiny.Add("<S>");
    tiny.post_processor = R"({"type": "BertProcessing", "cls": ["<C>", 256], "sep": ["<S>", 257]})";
    const TempDir folder;
    folder.Write("tokenizer_config.json", R"({"sep_token": "<S>"})");
    tokenizer_ = tiny.Load(folder).value();
  }

  scheduler::SchedulerStats Stats() const { return service_->GetLoad().scheduler; }
};

Ids Rising(int length, int first = 0) {
  Ids ids(length);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

TEST_F(JobsTest, AWholeTextIsScoredFromItsSecondToken) {
  Start();
  ASSERT_OK_AND_ASSIGN(const ScoreReply reply,
                       Score({.inputs = {"abd", Rising(64), "x"}, .top_logprobs = 1}));
  EXPECT_THAT(reply.scores.at(0).tokens, ElementsAre(kernels::SampledToken{'b', 0, {{'b', 0}}},
                                                     kernels::SampledToken{'d', -50, {{'c', 0}}}));
  EXPECT_EQ(reply.scores[0].logprob, -50);
  EXPECT_FALSE(reply.scores[0].greedy);
  EXPECT_EQ(reply.scores.at(1).tokens.size(), 63);
  EXPECT_TRUE(reply.scores[1].greedy);
  EXPECT_TRUE(reply.scores.at(2).tokens.empty());
  EXPECT_EQ(reply.prompt_tokens, 68);
}

TEST_F(JobsTest, SpecialTokensGoWithAWholeTextOrAContextAndNotWithAContinuation) {
  UseBertTokenizer();
  Start();
  ASSERT_OK_AND_ASSIGN(ScoreReply reply, Score({.inputs = {"a"}}));
  EXPECT_THAT(reply.scores.at(0).tokens,
              ElementsAre(kernels::SampledToken{'a', -50}, kernels::SampledToken{kSep, -50}));
  ASSERT_OK_AND_ASSIGN(reply, Score({.context = "", .inputs = {"a"}}));
  EXPECT_THAT(reply.scores.at(0).tokens, ElementsAre(kernels::SampledToken{'a', -50}));
  EXPECT_EQ(reply.prompt_tokens, 3);
}

TEST_F(JobsTest, AContextIsComputedOnceButForItsLastPage) {
  for (const bool prefix_cache : {true, false}) {
    prefix_cache_ = prefix_cache;
    Start();
    const ScoreRequest request = {.context = Rising(35),
                                  .inputs = std::vector<Input>(100, Ids{35, 36})};
    ASSERT_OK_AND_ASSIGN(ScoreReply reply, Score(request));
    for (const ScoreReply::Score& score : reply.scores) {
      EXPECT_THAT(score.tokens,
                  ElementsAre(kernels::SampledToken{35, 0}, kernels::SampledToken{36, 0}));
    }
    EXPECT_EQ(reply.prompt_tokens, 35 + 100 * 2);
    EXPECT_EQ(Stats().packed_tokens, 32 + 100 * 4);
    EXPECT_EQ(Stats().pages_evictable, prefix_cache ? 2 : 0);
    ASSERT_OK_AND_ASSIGN(reply, Score(request));
    EXPECT_EQ(reply.cached_tokens, prefix_cache ? 32 : 0);
  }
}

TEST_F(JobsTest, VectorsComeInInputOrderHoweverTheInputsAreChunked) {
  for (const bool encoder : {false, true}) {
    if (encoder) BeAnEncoder();
    Start();
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(VectorsOf({{Rising(64), Rising(2), Rising(17), "a"}}),
                (Vectors{{63, 64, 0}, {1, 2, 0}, {16, 17, 0}, {'a', 1, 0}}));
    }
    EXPECT_EQ(Stats().packed_tokens + Stats().cached_tokens, 2 * 84);
    EXPECT_EQ(Stats().cached_tokens == 0, encoder);
  }
}

TEST_F(JobsTest, AVectorIsCutAndThenScaled) {
  info_.vectors.normalize = true;
  Start();
  const std::vector<Input> inputs = {Rising(4)};
  EXPECT_EQ(VectorsOf({inputs}), (Vectors{{0.6F, 0.8F, 0}}));
  EXPECT_EQ(VectorsOf({.inputs = inputs, .dimensions = 1}), Vectors{{1}});
  EXPECT_EQ(VectorsOf({.inputs = inputs, .normalize = false, .dimensions = 2}), (Vectors{{3, 4}}));
  EXPECT_EQ(VectorsOf({.inputs = {Ids{0}}, .dimensions = 1}), Vectors{{0}});
}

TEST_F(JobsTest, TextsGetTheirPromptAndAreLowercased) {
  info_.vectors.prompts = {{"query", "Q: "}, {"document", "D"}};
  info_.vectors.default_prompt = "document";
  info_.vectors.lowercase = true;
  Start();
  EXPECT_EQ(VectorsOf({{"", " A", Ids{'A'}}}), (Vectors{{'d', 1, 0}, {'a', 3, 0}, {'A', 1, 0}}));
  EXPECT_EQ(VectorsOf({.inputs = {"a "}, .prompt_name = "query"}), (Vectors{{' ', 5, 0}}));
  EXPECT_EQ(ErrorOf(Embed({.inputs = {"a"}, .prompt_name = "x"})),
            R"(prompt_name is "x", and the model has only "document", "query")");
  EXPECT_THAT(ErrorOf(Embed({.inputs = {Ids{1}}, .prompt_name = "query"})), HasSubstr("inputs[0]"));
  EXPECT_THAT(ErrorOf(Embed({{"A\xF0"}})), HasSubstr("UTF-8"));
}

TEST_F(JobsTest, AnOverlongInputIsRefusedUnlessItMayBeCut) {
  BeAnEncoder();
  UseBertTokenizer();
  info_.vectors.lowercase = true;
  Start();
  info_.vectors.max_tokens = 10;
  EXPECT_EQ(VectorsOf({{"", "12345678", "A<S>"}}),
            (Vectors{{kSep, 2, 0}, {kSep, 10, 0}, {kSep, 4, 0}}));
  EXPECT_THAT(ErrorOf(Embed({{"a", "123456789"}})),
              HasSubstr("inputs[1] has 11 tokens, and max_input_tokens is 10"));
  EXPECT_THAT(ErrorOf(Embed({{Rising(12)}})), HasSubstr("inputs[0] has 12 tokens"));
  EXPECT_EQ(
      VectorsOf({.inputs = {std::string(9999, 'x'), Rising(12), Ids{kCls}}, .truncate = true}),
      (Vectors{{kSep, 10, 0}, {9, 10, 0}, {kCls, 1, 0}}));
}

TEST_F(JobsTest, DocumentsAreRankedByScoreAndThenByIndex) {
  BeAnEncoder();
  info_.vectors.use = model::VectorConfig::Use::kReranking;
  Start();
  const auto ranked = [&](const RerankRequest& request) {
    const absl::StatusOr<RerankReply> reply = Rerank(request);
    if (!reply.ok()) return ErrorOf(reply);
    std::string text = Cat(reply->prompt_tokens, " tokens:");
    for (const auto& [index, score] : reply->results) text += Cat(" ", index, "=", score);
    return text;
  };
  // The score is the pair's last byte.
  EXPECT_EQ(ranked({"q", {"a", "c", "xa", "b"}}), "9 tokens: 1=99 3=98 0=97 2=97");
  EXPECT_EQ(ranked({"q", {"a", "c"}, /*top_n=*/1}), "4 tokens: 1=99");
  EXPECT_EQ(ranked({"q", {"a"}, /*top_n=*/5}), "2 tokens: 0=97");
  EXPECT_THAT(ranked({"q", {"a"}, /*top_n=*/0}), HasSubstr("top_n must be from 1"));
  RerankRequest overlong = {"q", {"a", std::string(63, 'x') + "y"}};
  EXPECT_THAT(ranked(overlong), HasSubstr("documents[1] with the query has 65 tokens"));
  overlong.truncate = true;
  EXPECT_EQ(ranked(overlong), "66 tokens: 1=120 0=97");
  EXPECT_THAT(ranked({std::string(1 << 16, 'q'), std::vector<std::string>(1025)}),
              HasSubstr("the limit is 67108864"));
  info_.vectors.sigmoid = true;
  EXPECT_EQ(ranked({"q", {"\x01"}}), "2 tokens: 0=0.731059");
}

TEST_F(JobsTest, TheWrongJobIsRefusedWithTheRightOnes) {
  Start();
  EXPECT_EQ(
      Rerank({"q", {"a"}}).status(),
      absl::FailedPreconditionError("this model cannot rerank; it can generate, score and embed"));
  info_.vectors.status = absl::FailedPreconditionError("why");
  EXPECT_EQ(ErrorOf(Embed({{"a"}})), "this model cannot embed; it can generate and score (why)");
  info_.vectors.status = absl::OkStatus();
  BeAnEncoder();
  EXPECT_EQ(ErrorOf(Score({.inputs = {"a"}})), "this model cannot score; it can embed");
  absl::Status status;
  service_->Run<GenerateJob>({"a"}, [&](const auto& delta) { status = delta.status(); });
  EXPECT_EQ(ErrorOf(status), "this model cannot generate; it can embed");
}

TEST_F(JobsTest, WhatIsNotFiniteFailsItsOwnRequestOnly) {
  Start();
  model_.Allow(0);
  const Ids poisoned = {1, ScriptedModel::kPoison};
  auto first = Send<EmbedJob>(EmbedRequest{{"a"}});
  auto vector = Send<EmbedJob>(EmbedRequest{{"a", poisoned}});
  auto score = Send<ScoreJob>(ScoreRequest{poisoned, {"a"}});
  auto fine = Send<ScoreJob>(ScoreRequest{.inputs = {poisoned}});
  model_.Resume();
  EXPECT_EQ(ErrorOf(vector.reply.get()), "the model's output for input 1 is not finite");
  EXPECT_THAT(ErrorOf(score.reply.get()), HasSubstr("logits are not finite"));
  EXPECT_OK(first.reply.get());
  EXPECT_OK(fine.reply.get());
  EXPECT_TRUE(Eventually([&] { return Idle(); }));
}

TEST_F(JobsTest, ASmallRequestOvertakesALargeOneWhosePacksAreFull) {
  for (const bool encoder : {false, true}) {
    if (encoder) BeAnEncoder();
    Start();
    model_.Allow(model_.started());
    auto large = Send<EmbedJob>(EmbedRequest{std::vector<Input>(engine::kMaxInputs, "abc")});
    // For an encoder, the second step is planned while the first is held.
    ASSERT_TRUE(Eventually([&] { return Stats().steps == (encoder ? 2 : 1); }));
    EXPECT_EQ(service_->GetLoad().waiting + Stats().running, engine::kMaxInputs);
    auto small = Send<EmbedJob>(EmbedRequest{{"abc"}});
    // One step at a time, so that tokenizing the small one is not in a race with the model.
    for (int steps = 0;
         small.reply.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready;) {
      ASSERT_LT(++steps, 400);
      model_.Allow(model_.started());
    }
    model_.Resume();
    EXPECT_OK(large.reply.get());
    EXPECT_EQ(Stats().steps, engine::kMaxInputs / 4 + 1);
  }
}

TEST_F(JobsTest, InputsOfConcurrentRequestsShareAPack) {
  BeAnEncoder();
  Start();
  model_.Allow(0);
  auto first = Send<EmbedJob>(EmbedRequest{{"a"}});
  ASSERT_TRUE(Eventually([&] { return model_.started() == 1; }));
  std::vector<PendingJob<EmbedReply>> others(4);
  for (auto& other : others) other = Send<EmbedJob>(EmbedRequest{{"abc"}});
  // Each worker has submitted all before it once both are inside a later call.
  std::latch both(3);
  for (int i = 0; i < 2; ++i)
    service_->Run<TokenizeJob>({}, [&](const auto&) { both.arrive_and_wait(); });
  both.arrive_and_wait();
  model_.Resume();
  for (auto& other : others) EXPECT_OK(other.reply.get());
  EXPECT_EQ(Stats().steps, 2);
  service_.reset();
}

TEST_F(JobsTest, ACallTakesOnePlaceAndItsBytesUntilItEnds) {
  Start({.max_queue = 0, .max_input_bytes = 1 << 20});
  model_.Allow(0);
  const EmbedRequest large = {std::vector<Input>(engine::kMaxInputs, "abc")};
  const auto first = Send<EmbedJob>(large);
  ASSERT_TRUE(Eventually([&] { return model_.started() == 1; }));
  EXPECT_THAT(ErrorOf(Embed(large)), HasSubstr("limited to 1048576 bytes"));
  service_->Cancel(first.id);
  std::vector<PendingJob<EmbedReply>> calls(4);
  calls[0] = Send<EmbedJob>(large);
  for (int i = 1; i < 4; ++i) calls[i] = Send<EmbedJob>(EmbedRequest{{"a", "b"}});
  EXPECT_THAT(ErrorOf(Embed({{"a"}})), HasSubstr("allow 4 sequences"));
  model_.Resume();
  for (auto& call : calls) EXPECT_OK(call.reply.get());
}

TEST_F(JobsTest, ManyClientsWithRandomCancelsGetTheirOwnAnswersAndLeaveNothingBehind) {
  const auto client = [this](int seed) {
    std::mt19937 random(seed);
    const auto cancels = [&](engine::RequestId id) {
      if (random() % 2 == 0) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 400));
      service_->Cancel(id);
      return true;
    };
    for (int i = 0; i < 60; ++i) {
      const int before = static_cast<int>(1 + random() % 40);
      std::vector<Input> inputs(1 + random() % 24);
      Vectors expected;
      for (Input& input : inputs) {
        const auto length = static_cast<float>(1 + random() % 24);
        input = Rising(static_cast<int>(length), before);
        expected.push_back({static_cast<float>(before) + length - 1, length, 0});
      }
      auto embed = Send<EmbedJob>(EmbedRequest{inputs});
      if (!cancels(embed.id)) {
        ASSERT_EQ(embed.reply.get().value().vectors, expected);
      }
      if (info_.config.encoder) continue;
      auto score = Send<ScoreJob>(ScoreRequest{Rising(before), inputs});
      if (cancels(score.id)) continue;
      const ScoreReply reply = score.reply.get().value();
      for (size_t j = 0; j < inputs.size(); ++j) {
        ASSERT_TRUE(reply.scores.at(j).greedy && reply.scores[j].tokens.size() == expected[j][1]);
      }
    }
  };
  for (const bool encoder : {false, true}) {
    if (encoder) BeAnEncoder();
    Start();
    {
      const std::jthread clients[] = {std::jthread(client, 1), std::jthread(client, 2),
                                      std::jthread(client, 3)};
    }
    EXPECT_TRUE(Eventually([&] { return Idle(); }));
    service_.reset();
  }
}

}  // namespace
}  // namespace sardine::service
