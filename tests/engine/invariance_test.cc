// Packing never changes an answer: the engine, the decoder and the CPU kernels together, compared
// by the bits of every row of logits.
#include <gtest/gtest.h>

#include <cstring>
#include <future>
#include <map>
#include <random>

#include "engine/engine.h"
#include "engine/model/decoder.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/synthetic.h"
#include "tests/support/eventually.h"

namespace sardine {
namespace {

constexpr int kVocabulary = 97;
constexpr int kNewTokens = 20;

// A request is known by its seed.
using Logits = std::map<std::tuple<uint64_t, uint32_t, int32_t>, std::vector<float>>;

class RecordingBackend : public CpuBackend {
 public:
  using CpuBackend::CpuBackend;

  void Sample(Rows logits, std::span<const Draw> draws, std::span<Sampled> results) override {
    for (int row = 0; row < logits.count; ++row) {
      const Draw& draw = draws[row];
      recorded[{draw.params->seed, draw.choice, draw.position}].assign(logits[row],
                                                                       logits[row + 1]);
    }
    CpuBackend::Sample(logits, draws, results);
  }

  Logits recorded;
};

struct Variant {
  int window = 0;
  DType kv_dtype = DType::kF16;
};

struct Conditions {
  int threads = 1;
  int chunk = 2048;
  int pages = 400;
  int sequences = 1;
  bool prefix_cache = false;
  bool plan_ahead = false;
};

std::unique_ptr<Decoder> RandomDecoder(const Variant& variant, const Conditions& c,
                                       Backend& backend) {
  const DecoderConfig config = {.vocabulary = kVocabulary,
                                .hidden = 20,
                                .intermediate = 27,
                                .layers = 2,
                                .heads = 3,
                                .kv_heads = 1,
                                .head_dim = 12,
                                .epsilon = 1e-5F,
                                .window = variant.window,
                                .sliding = {variant.window > 0, false},
                                .rope = {.frequencies = {1, 0.3F, 0.1F, 0.03F, 0.01F, 0.003F}}};
  uint64_t seed = 0;
  const auto matrix = [&](int outputs, int inputs, bool biased = true, bool gated = false) {
    return backend.LoadMatrix(RandomMatrix(outputs, inputs, DType::kBf16, biased, gated, ++seed))
        .value();
  };
  const auto norm = [&](int size) {
    return Upload(backend, RandomFloats(size, ++seed, 2)).value();
  };
  DecoderWeights weights = {.embedding = matrix(kVocabulary, 20, false), .final_norm = norm(20)};
  weights.head = weights.embedding;
  for (int i = 0; i < config.layers; ++i) {
    weights.layers.push_back({norm(20), matrix(60, 20), norm(12), norm(12), matrix(20, 36),
                              norm(20), matrix(27, 20, true, true), matrix(20, 27)});
  }
  return Decoder::Create(config, weights, {c.chunk, c.pages, variant.kv_dtype}, backend).value();
}

// Prompts end on both sides of a page, a tile and a split, and outputs cross them. All start alike,
// and every other one departs at token 20.
std::vector<EngineRequest> Requests() {
  std::vector<EngineRequest> requests;
  for (const int length : {1, 15, 16, 17, 50, 50, 50, 63, 64, 65, 500, 511, 512, 513, 1020}) {
    const uint64_t seed = requests.size();
    std::mt19937 common(0);
    std::mt19937 own(seed);
    EngineRequest request = {.choices = length == 50 ? 3 : 1, .max_tokens = kNewTokens};
    for (int i = 0; i < length; ++i) {
      request.prompt.push_back((i < 20 || seed % 2 == 0 ? common() : own()) % kVocabulary);
    }
    request.sampling = std::make_shared<SamplingParams>(
        SamplingParams{.temperature = seed % 4 == 0 ? 0.0F : 1.5F,
                       .top_p = 0.9F,
                       .frequency_penalty = seed % 3 == 0 ? 0.5F : 0,
                       .seed = seed});
    requests.push_back(request);
  }
  return requests;
}

struct Outcome {
  Logits logits;
  std::map<std::pair<RequestId, int32_t>, std::vector<int32_t>> tokens;
  SchedulerStats stats;
};

// Every round sends all the requests at once. The outcome is the last round's.
Outcome Serve(const Variant& variant, const Conditions& c, int rounds = 1,
              const std::vector<EngineRequest>& requests = Requests()) {
  ThreadPool pool(c.threads);
  PlanCache plans;
  RecordingBackend backend(SupportedKernelSets().front(), pool, plans);
  const auto decoder = RandomDecoder(variant, c, backend);
  Outcome outcome;
  std::atomic<int> open = 0;
  std::promise<void> all_sent;
  const std::shared_future<void> sent = all_sent.get_future();
  Engine engine(
      {{c.pages, c.sequences, c.prefix_cache}, c.chunk, kVocabulary, c.plan_ahead},
      [&](const Batch& batch, std::span<const Draw> draws) {
        sent.wait();
        return decoder->Forward(batch, draws);
      },
      [&](const std::vector<Event>& events) {
        for (const Event& event : events) {
          outcome.tokens[{event.request % 100, event.choice}].push_back(event.sampled.token);
          open -= event.finish != Finish::kNotYet ? 1 : 0;
        }
      });
  for (int round = 0; round < rounds; ++round) {
    outcome.tokens.clear();
    backend.recorded.clear();
    for (size_t i = 0; i < requests.size(); ++i) {
      open += requests[i].choices;
      engine.Submit(100 * round + i, requests[i]);
    }
    if (round == 0) all_sent.set_value();
    EXPECT_TRUE(Eventually([&] { return open == 0; }));
  }
  outcome.logits = backend.recorded;
  outcome.stats = engine.Stats();
  EXPECT_EQ(outcome.stats.pages_in_use, 0);
  return outcome;
}

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

class Invariance : public testing::TestWithParam<Variant> {
 protected:
  // Each sequence by itself, in one piece, on one thread, with no cache.
  const Outcome alone_ = Serve(GetParam(), {});

  SchedulerStats ExpectAsAlone(const Conditions& conditions, int rounds = 1) {
    const Outcome got = Serve(GetParam(), conditions, rounds);
    EXPECT_EQ(got.tokens, alone_.tokens);
    EXPECT_EQ(got.logits.size(), 21 * kNewTokens);
    int differing = 0;
    for (const auto& [key, row] : got.logits)
      differing += SameBits(row, alone_.logits.at(key)) ? 0 : 1;
    EXPECT_EQ(differing, 0) << "with chunks of " << conditions.chunk;
    return got.stats;
  }
};

TEST_P(Invariance, InACrowdWithAnyChunksAndThreads) {
  ExpectAsAlone({.threads = 2});
  for (const int chunk : {1, 7, 512}) {
    const SchedulerStats stats = ExpectAsAlone(
        {.threads = chunk == 7 ? 1 : 2, .chunk = chunk, .sequences = 32, .plan_ahead = true});
    EXPECT_EQ(stats.packed_sequences > stats.steps, chunk > 1);
  }
}

TEST_P(Invariance, WithAColdOrAWarmPrefixCache) {
  const Conditions conditions = {
      .chunk = 16, .sequences = 32, .prefix_cache = true, .plan_ahead = true};
  const int64_t cold = ExpectAsAlone(conditions).cached_tokens;
  EXPECT_GT(cold, 0);
  EXPECT_GT(ExpectAsAlone(conditions, /*rounds=*/2).cached_tokens - cold, 3000);
}

TEST_P(Invariance, AfterPreemption) {
  for (const bool prefix_cache : {false, true}) {
    const Conditions conditions = {2, 512, prefix_cache ? 65 : 66, 32, prefix_cache, true};
    EXPECT_GT(ExpectAsAlone(conditions).preemptions, 0);
  }
}

TEST_P(Invariance, WhetherAPositionWasPrefilledOrDecoded) {
  std::vector<EngineRequest> requests = Requests();
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::vector<int32_t>& output = alone_.tokens.at({i, 0});
    requests[i].prompt.insert(requests[i].prompt.end(), output.begin(), output.end() - 1);
    requests[i].choices = requests[i].max_tokens = 1;
  }
  const Outcome prefilled = Serve(GetParam(), {.sequences = 32}, 1, requests);
  ASSERT_EQ(prefilled.logits.size(), requests.size());
  for (const auto& [key, row] : prefilled.logits) EXPECT_TRUE(SameBits(row, alone_.logits.at(key)));
}

INSTANTIATE_TEST_SUITE_P(Windows, Invariance,
                         testing::Values(Variant{0, DType::kF16}, Variant{8, DType::kF32},
                                         Variant{70, DType::kF16}, Variant{520, DType::kF16}),
                         [](const auto& info) { return std::to_string(info.param.window); });

}  // namespace
}  // namespace sardine
