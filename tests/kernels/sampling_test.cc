#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

#include "kernels/philox.h"
#include "kernels/reference/reference_sampler.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace {

using ::testing::ElementsAre;

SamplingRequest DrawWith(const SamplingParams& params, int vocabulary, int position = 0) {
  return {.params = std::make_shared<SamplingParams>(params),
          .position = position,
          .vocabulary = vocabulary};
}

// Each draw is from the same logits.
std::vector<SampledToken> Sample(Backend& backend, const std::vector<float>& logits,
                                 const std::vector<SamplingRequest>& requests) {
  std::vector<float> rows;
  for (size_t i = 0; i < requests.size(); ++i)
    rows.insert(rows.end(), logits.begin(), logits.end());
  std::vector<SampledToken> results(requests.size());
  const Owned<Rows> all = RowsOf(backend, rows, static_cast<int>(logits.size()));
  RunStep(backend, [&] { backend.Sample(all, requests, results); });
  return results;
}

// How often each token comes, from logits whose probabilities are 0.1, 0.4, 0.2 and 0.3. The
// reference makes all the draws, and the backend must agree with it on the first of them.
std::vector<float> Shares(Backend& backend, const SamplingParams& params) {
  constexpr int kDraws = 20000;
  std::vector<SamplingRequest> requests(kDraws, DrawWith(params, 4));
  for (int i = 0; i < kDraws; ++i) requests[i].position = i;
  const std::vector<float> logits = {0, std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  const std::vector<SampledToken> first =
      Sample(backend, logits, {requests.begin(), requests.begin() + 300});
  std::vector<float> shares(4);
  for (size_t i = 0; i < requests.size(); ++i) {
    const int32_t token = reference::ReferenceSample(logits, requests[i]).token;
    if (i < first.size()) {
      EXPECT_EQ(first[i].token, token);
    }
    shares.at(token) += 1.0F / kDraws;
  }
  return shares;
}

// From the Random123 distribution's known answers.
TEST(Philox, KnownAnswers) {
  EXPECT_THAT(Philox(0, {0, 0, 0, 0}), ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
  EXPECT_THAT(Philox(0x299F31D0A4093822, {0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}),
              ElementsAre(0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1));
}

TEST(Sampling, TheSeedTheChoiceAndThePositionEachChangeTheNumber) {
  SamplingRequest other_choice = DrawWith({}, 1);
  other_choice.choice = 1;
  const std::set<double> numbers = {UniformOf(DrawWith({}, 1)), UniformOf(DrawWith({.seed = 1}, 1)),
                                    UniformOf(DrawWith({.seed = uint64_t{1} << 40}, 1)),
                                    UniformOf(DrawWith({}, 1, 1)), UniformOf(other_choice)};
  EXPECT_EQ(numbers.size(), 5);
}

std::vector<float> Adjusted(const SamplingParams& params, bool may_stop = true) {
  SamplingRequest request = DrawWith(params, 5);
  request.history = {0, 0, 0, 1, 1, 2, 2, 3};
  request.prompt_length = 3;
  request.may_stop = may_stop;
  std::vector<float> logits = {4, 4, -4, 4, 4};
  EXPECT_TRUE(AdjustsLogits(request));
  AdjustLogits(request, logits);
  return logits;
}

TEST(Sampling, OnlyTheRepetitionPenaltyCountsThePrompt) {
  EXPECT_THAT(Adjusted({.frequency_penalty = 0.5F}), ElementsAre(4, 3, -5, 3.5, 4));
  EXPECT_THAT(Adjusted({.presence_penalty = 2}), ElementsAre(4, 2, -6, 2, 4));
  EXPECT_THAT(Adjusted({.repetition_penalty = 2}), ElementsAre(2, 2, -8, 2, 4));
  EXPECT_THAT(Adjusted({.logit_bias = {{2, 9}, {7, 1}}}), ElementsAre(4, 4, 5, 4, 4));
  EXPECT_THAT(Adjusted({.stop_ids = {4, 7}}, false), ElementsAre(4, 4, -4, 4, -INFINITY));
}

TEST_P(BackendTest, DrawsFollowTheFilteredDistribution) {
  const auto backend = Make();
  const std::vector<std::pair<SamplingParams, std::vector<float>>> cases = {
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0.5F}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {{.temperature = 0}, {0, 1, 0, 0}},
      {{.temperature = 1e-30F}, {0, 1, 0, 0}},
      {{.top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.top_k = 1000}, {0.1, 0.4, 0.2, 0.3}},
      {{.top_p = 0}, {0, 1, 0, 0}},
      {{.top_p = 0.75F}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
      {{.top_k = 3, .top_p = 0.75F}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.min_p = 0.6F}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.min_p = 1}, {0, 1, 0, 0}},
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(AllNear(Shares(*backend, cases[i].first), cases[i].second, 0.012F)) << "case " << i;
  }
}

TEST_P(BackendTest, SamplingMatchesTheReferenceOnRandomSettings) {
  std::mt19937 random(5);
  const auto pick = [&](std::initializer_list<float> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 30; ++round) {
    const int size = round < 2 ? 16500 : 21 + random() % 900;
    std::vector<float> logits = RandomFloats(size, round, pick({1, 8, 60}));
    if (round % 3 == 0) {  // Many ties.
      for (float& logit : logits) logit = std::round(logit);
    }
    std::vector<SamplingRequest> requests;
    for (int i = 0; i < (round < 2 ? 8 : 20); ++i) {
      SamplingRequest& request = requests.emplace_back(
          DrawWith({.temperature = pick({0, 0.3F, 1, 2}),
                    .top_k = static_cast<int32_t>(pick({0, 0, 1, 40})),
                    .top_p = pick({1, 1, 0.937F, 0.213F}),
                    .min_p = pick({0, 0, 0.05F}),
                    .repetition_penalty = pick({1, 1.3F}),
                    .frequency_penalty = pick({0, -1}),
                    .presence_penalty = pick({0, 0.5F}),
                    .logit_bias = {{5, pick({0, 6})}, {size - 1, pick({0, 9})}},
                    .stop_ids = {9, size - 1},
                    .seed = random(),
                    .top_logprobs = static_cast<int32_t>(pick({-1, 0, 20})),
                    .processed_logprobs = (round + i) % 3 == 0},
                   size - round % 2));
      request.history = {1, 7, 5, 5, 9, 1};
      request.prompt_length = 2;
      request.may_stop = i % 3 != 0;
      if (i % 4 == 2) {  // From a handful of tokens to most, and shorter than the vocabulary.
        TokenMask mask(size / 32 + round % 2);
        for (uint32_t& word : mask)
          word = random() % (i == 2 ? mask.size() : 2) == 0 ? random() : 0;
        mask.at(0) = i == 6 ? ~0U : 3;
        request.allowed = std::make_shared<TokenMask>(std::move(mask));
      }
      if (i % 4 == 1) {  // As most requests are, with nothing to adjust.
        const SamplingParams& p = *request.params;
        request = DrawWith({p.temperature, p.top_k, p.top_p, p.min_p}, request.vocabulary, i);
      }
    }
    const std::vector<SampledToken> got = Sample(*Make(), logits, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      const SampledToken want = reference::ReferenceSample(logits, requests[i]);
      ASSERT_EQ(got[i].token, want.token) << "round " << round << ", draw " << i;
      ASSERT_NEAR(got[i].logprob, want.logprob, 1e-5);
      ASSERT_EQ(got[i].top.size(), want.top.size());
      for (size_t j = 0; j < want.top.size(); ++j) {
        ASSERT_EQ(got[i].top[j].token, want.top[j].token);
        ASSERT_NEAR(got[i].top[j].logprob, want.top[j].logprob, 1e-5);
      }
    }
  }
}

TEST_P(BackendTest, ProcessedLogprobsAreThoseThatTokensAreDrawnWith) {
  const std::vector<float> logits = {0, std::log(4.0F), std::log(2.0F), std::log(3.0F), 9};
  const std::vector<std::pair<SamplingParams, std::vector<float>>> cases = {
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0, .top_k = 1}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0.5F}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {{.top_p = 0.75F}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
      {{.top_k = 3, .top_p = 0.75F}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.min_p = 0.6F}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.logit_bias = {{0, std::log(11.0F)}}}, {0.55, 0.2, 0.1, 0.15}},
  };
  for (auto [params, shares] : cases) {
    params.top_logprobs = 5;
    params.processed_logprobs = true;
    const SampledToken got = Sample(*Make(), logits, {DrawWith(params, 4)})[0];
    std::vector<float> listed(4);
    for (const TokenLogprob& top : got.top) listed.at(top.token) = std::exp(top.logprob);
    EXPECT_TRUE(AllNear(listed, shares, 1e-6F));
    EXPECT_EQ(std::ssize(got.top), 4 - std::ranges::count(shares, 0));
    EXPECT_EQ(std::exp(got.logprob), listed.at(got.token));
  }
}

TEST_P(BackendTest, ARankCountsTheBetterTokensThatHaveText) {
  std::vector<float> logits = RandomFloats(700, 1, 8);
  for (float& logit : logits) logit = std::round(logit);  // Many ties, and zeros of both signs.
  constexpr int kVocabulary = 690;
  std::vector<SamplingRequest> requests;
  for (int given = 699; given >= 0; given -= 23) {
    requests.push_back(DrawWith({.top_logprobs = 0, .ranks = true}, kVocabulary));
    requests.back().given = given;
  }
  for (const SampledToken& got : Sample(*Make(), logits, requests)) {
    int rank = 1;
    for (int token = 0; token < kVocabulary; ++token) {
      rank += std::pair(-logits[token], token) < std::pair(-logits[got.token], got.token) ? 1 : 0;
    }
    EXPECT_EQ(got.rank, rank) << got.token;
  }
}

// Top-p cuts through a run of equal logits, of any length, and keeps its lower ids.
TEST_P(BackendTest, TopPSplitsATieByIdInALargeVocabulary) {
  for (const int tied : {3, 300, 3000}) {
    std::vector<float> logits(3001, -30);
    for (int i = 0; i < tied; ++i) logits[3000 - i * (3000 / tied)] = 0;
    std::vector<SamplingRequest> requests;
    for (const float top_p : {0.0F, 0.4001F, 0.9001F}) {
      for (int i = 0; i < 4; ++i) requests.push_back(DrawWith({.top_p = top_p}, 3001, i));
    }
    const std::vector<SampledToken> got = Sample(*Make(), logits, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(got[i].token, reference::ReferenceSample(logits, requests[i]).token)
          << tied << " tied, " << i;
    }
  }
}

TEST_P(BackendTest, ATokenWithoutTextIsNeverDrawnOrListed) {
  std::vector<float> logits(320);
  logits[310] = 9;
  logits[5] = 1;
  const SampledToken got =
      Sample(*Make(), logits, {DrawWith({.temperature = 0, .top_logprobs = 1}, 300)})[0];
  EXPECT_EQ(got.token, 5);
  EXPECT_EQ(got.top.at(0).token, 5);
  EXPECT_NEAR(got.logprob, 1 - std::log(318 + std::exp(1) + std::exp(9)), 1e-5);
}

TEST_P(BackendTest, OnlyAllowedTokensAreDrawnAndLogprobsAreThoseOfTheModel) {
  std::vector<float> logits(70);
  logits[5] = logits[69] = 9;
  std::vector<SamplingRequest> requests;
  for (int i = 0; i < 24; ++i) {
    requests.push_back(DrawWith({.top_k = i % 2 * 40, .top_logprobs = 1}, 70, i));
    requests.back().allowed = std::make_shared<TokenMask>(TokenMask{1U << 31, 1U << 2});
  }
  requests.back().allowed = std::make_shared<TokenMask>();
  std::vector<SampledToken> got = Sample(*Make(), logits, requests);
  EXPECT_EQ(got.back().token, kNoToken);
  got.pop_back();
  std::set<int32_t> tokens;
  for (const SampledToken& sampled : got) {
    tokens.insert(sampled.token);
    EXPECT_NEAR(sampled.logprob, -std::log(68 + 2 * std::exp(9)), 1e-5);
    EXPECT_EQ(sampled.top.at(0).token, 5);
  }
  EXPECT_EQ(tokens, (std::set<int32_t>{31, 34}));
}

TEST_P(BackendTest, NothingIsDrawnFromBadLogitsOrWhenAllIsForbidden) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const int index : {0, 20, 36}) {
      std::vector<float> logits(37);
      logits[index] = bad;
      EXPECT_EQ(Sample(*Make(), logits, {DrawWith({}, 37)})[0].token, kNoToken);
    }
  }
  SamplingRequest request = DrawWith({.stop_ids = {0, 1}}, 2);
  request.may_stop = false;
  EXPECT_EQ(Sample(*Make(), {1, 2}, {request})[0].token, kNoToken);
}

// Token 3 has a logit and no text. The settings would all turn a draw away from the others.
TEST_P(BackendTest, AGivenTokenIsScoredWithTheBitsThatADrawWouldGiveIt) {
  const std::vector<float> logits = {0, std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  std::vector<SamplingRequest> requests(
      4, DrawWith({.temperature = 0, .logit_bias = {{2, 50}}, .top_logprobs = 1}, 3));
  requests[1].given = 2;
  requests[2].given = 0;
  requests[3].given = 3;
  const std::vector<SampledToken> got = Sample(*Make(), logits, requests);
  EXPECT_EQ(got[1], got[0]);
  EXPECT_EQ(std::pair(got[2].token, got[3].token), std::pair(0, 3));
  EXPECT_TRUE(AllNear({got[2].logprob, got[3].logprob}, {std::log(0.1F), std::log(0.3F)}, 1e-6F));
  EXPECT_EQ(got[3].top, got[0].top);
  EXPECT_EQ(Sample(*Make(), {0, NAN, 0, 0}, {requests[1]})[0].token, kNoToken);
}

}  // namespace
}  // namespace sardine::kernels
