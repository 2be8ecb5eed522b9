// Rows that are wide enough to be divided among blocks.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "kernels/reference/reference_sampler.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace {

constexpr int kWideRow = 9001;  // Two slices and a part of a third.

std::vector<SampledToken> DrawEach(Backend& backend, const std::vector<float>& logits,
                                   std::span<const SamplingRequest> requests) {
  std::vector<float> rows;
  for (size_t i = 0; i < requests.size(); ++i) std::ranges::copy(logits, std::back_inserter(rows));
  std::vector<SampledToken> results(requests.size());
  const Owned<Rows> all = RowsOf(backend, rows, static_cast<int>(logits.size()));
  RunStep(backend, [&] { backend.Sample(all, requests, results); });
  return results;
}

void ExpectAsTheReference(const SampledToken& got, const std::vector<float>& logits,
                          const SamplingRequest& request) {
  const SampledToken want = reference::ReferenceSample(logits, request);
  EXPECT_EQ(got.token, want.token);
  EXPECT_EQ(got.rank, want.rank);
  EXPECT_NEAR(got.logprob, want.logprob, 1e-5);
  ASSERT_EQ(got.top.size(), want.top.size());
  for (size_t i = 0; i < want.top.size(); ++i) {
    EXPECT_EQ(got.top[i].token, want.top[i].token);
    EXPECT_NEAR(got.top[i].logprob, want.top[i].logprob, 1e-5);
  }
}

// Each limit, by itself and with the others, and adjustments on both sides of a slice's edge.
std::vector<SamplingRequest> WideRequests(uint64_t seed) {
  const SamplingParams settings[] = {
      {.temperature = 0, .top_logprobs = 20},
      {.min_p = 0.01F},
      {.top_p = 0.9003F, .top_logprobs = 3, .processed_logprobs = true},
      {.temperature = 0.7F, .top_k = 50, .top_p = 0.8003F, .min_p = 0.02F},
      {.top_k = 6000, .top_p = 0.9503F},
      {.top_k = 7,
       .repetition_penalty = 1.5F,
       .frequency_penalty = -2,
       .logit_bias = {{4095, 9}, {4096, 9}, {8999, 9}},
       .stop_ids = {4096},
       .top_logprobs = 9,
       .processed_logprobs = true},
      {.top_k = 40, .top_p = 0.9F, .top_logprobs = 20, .processed_logprobs = true},
      {.top_logprobs = 1, .ranks = true}};
  std::vector<SamplingRequest> requests;
  for (SamplingParams params : settings) {
    params.seed = seed;
    requests.push_back({.params = std::make_shared<SamplingParams>(params),
                        .position = static_cast<int32_t>(requests.size()),
                        .vocabulary = seed % 2 == 0 ? kWideRow : 8000});
  }
  requests[5].may_stop = false;
  requests[5].history = {4095, 8192, 8191, 8192, 7, 7999};
  requests[5].prompt_length = 1;
  TokenMask few(200);  // Fewer than it asks for.
  few[3] = 5;
  few[199] = 3;
  requests[6].allowed = std::make_shared<TokenMask>(few);
  requests[7].given = 5000;
  return requests;
}

TEST_P(BackendTest, AWideRowIsDrawnAsByTheReferenceAloneAndInABatch) {
  std::vector<std::vector<float>> rows = {
      RandomFloats(kWideRow, 1, 8), RandomFloats(kWideRow, 2, 3), RandomFloats(kWideRow, 3, 1e-3F)};
  // The second has many ties, and the third has more tokens near the best than a list holds.
  for (float& logit : rows[1]) logit = std::round(logit);
  for (size_t seed = 0; seed < rows.size(); ++seed) {
    const std::vector<SamplingRequest> requests = WideRequests(seed);
    const std::vector<SampledToken> got = DrawEach(*Make(0), rows[seed], requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "row " << seed << ", request " << i);
      ExpectAsTheReference(got[i], rows[seed], requests[i]);
    }
    const size_t one = 2 + seed;
    EXPECT_EQ(DrawEach(*Make(1), rows[seed], {&requests[one], 1})[0], got[one]);
  }
}

TEST_P(BackendTest, ABadLogitInAnySliceStopsTheDraw) {
  for (const int index : {0, 4096, kWideRow - 1}) {
    std::vector<float> logits(kWideRow);
    logits[index] = NAN;
    EXPECT_EQ(DrawEach(*Make(), logits, {&WideRequests(1)[2], 1})[0].token, kNoToken);
  }
}

}  // namespace
}  // namespace sardine::kernels
