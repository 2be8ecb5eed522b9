// Packing never changes an answer: the engine, the model and a backend together, compared
// by the bits of every row of logits.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "kernels/random_codes.h"
#include "tests/engine/crowd.h"

namespace sardine::engine::crowd {
namespace {

// Each sequence by itself, in one piece, on one thread, with no prefix cache and every key kept.
const Outcome& Alone(const Variant& variant) {
  static std::map<int, Outcome> by_window;
  Outcome& outcome = by_window[variant.window];
  if (outcome.logits.empty()) outcome = Serve(variant, {.windows = false});
  return outcome;
}

class Invariance : public testing::TestWithParam<Variant> {
 protected:
  const Outcome& alone_ = Alone(GetParam());

  scheduler::SchedulerStats ExpectAsAlone(const Conditions& conditions, int rounds = 1) {
    const Outcome got = Serve(GetParam(), conditions, rounds);
    EXPECT_EQ(got.tokens, alone_.tokens);
    EXPECT_EQ(got.logits.size(), 21 * kNewTokens);
    int differing = 0;
    for (const auto& [key, row] : got.logits)
      differing += kernels::SameBits(row, alone_.logits.at(key)) ? 0 : 1;
    EXPECT_EQ(differing, 0) << "with chunks of " << conditions.chunk;
    return got.stats;
  }
};

TEST_P(Invariance, InACrowdWithAnyChunksAndThreads) {
  ExpectAsAlone({.threads = 2});
  for (const int chunk : {1, 7, 512}) {
    const scheduler::SchedulerStats stats = ExpectAsAlone(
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
    Conditions conditions = {2, 512, prefix_cache ? 65 : 66, 32, prefix_cache, true};
    conditions.windows = false;
    EXPECT_GT(ExpectAsAlone(conditions).preemptions, 0);
  }
}

// With so few places and pages, sequences are paused for others, and preempted.
TEST_P(Invariance, AmongTenantsWhoseRequestsHaveSeveralPrompts) {
  ExpectAsAlone({.chunk = 64,
                 .pages = 70,
                 .sequences = 4,
                 .prefix_cache = true,
                 .plan_ahead = true,
                 .tenants = 3,
                 .parts = 3});
}

// With windows a sequence grows slowly, so it takes long outputs to run out of pages.
TEST_P(Invariance, AfterPreemptionWithWindows) {
  std::vector<EngineRequest> requests = Requests();
  requests.resize(4);
  for (EngineRequest& request : requests) request.max_tokens = 90;
  const Logits alone = Serve(GetParam(), {.windows = false}, 1, requests).logits;
  for (const bool prefix_cache : {false, true}) {
    const Outcome got = Serve(GetParam(), {2, 48, 10, 32, prefix_cache, true}, 1, requests);
    EXPECT_TRUE(got.logits == alone);
    EXPECT_GT(got.stats.preemptions, 0);
  }
}

TEST_P(Invariance, InAPoolThatHoldsOnlyTheWindows) {
  const cache::CacheLayout layout = CacheLayoutOf(ConfigOf(GetParam()), 2048);
  const auto pages = static_cast<int>(CeilDiv(layout.BlocksFor(1040, 1), layout.BlocksPerPage()));
  EXPECT_EQ(pages < 1040 / kernels::kPageTokens, GetParam().window > 0);
  EXPECT_GT(ExpectAsAlone({2, 48, pages, 32, true, true, /*paced=*/true}).cached_tokens, 0);
}

// The logits of all of a step's rows can be read only if they are one slice, of 48.
constexpr Conditions kPaced = {2, 48, 65, 32, true, true, /*paced=*/true};

TEST_P(Invariance, WithDraftsAndATargetGap) {
  const scheduler::SchedulerStats stats = ExpectAsAlone(kPaced);
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.cached_tokens, 0);
}

TEST_P(Invariance, WhenDraftsAreRejected) {
  std::vector<EngineRequest> requests = Requests();
  std::erase_if(requests, [](const EngineRequest& each) { return each.prompt.size() > 511; });
  KeepToThreeTokens(requests);
  const Outcome want = Serve(GetParam(), {}, 1, requests);
  const Outcome got = Serve(GetParam(), kPaced, 1, requests);
  EXPECT_EQ(got.tokens, want.tokens);
  for (const auto& [key, row] : want.logits)
    ASSERT_TRUE(kernels::SameBits(row, got.logits.at(key)));
  EXPECT_GT(got.stats.accepted_tokens, 0);
  EXPECT_GT(got.stats.drafted_tokens, got.stats.accepted_tokens);
}

// Gives each request what it gave alone, as `sardine verify` does.
std::vector<EngineRequest> Expecting(const Outcome& alone, std::vector<EngineRequest> requests) {
  for (const auto& [choice, tokens] : alone.tokens)
    requests[choice.first].expected.push_back(tokens);
  return requests;
}

TEST_P(Invariance, WhenTheOutputIsExpected) {
  const Outcome got =
      Serve(GetParam(), {2, 48, 400, 2, true, true}, 1, Expecting(alone_, Requests()));
  EXPECT_EQ(got.tokens, alone_.tokens);
  EXPECT_TRUE(got.logits == alone_.logits);
  EXPECT_EQ(got.stats.accepted_tokens, got.stats.drafted_tokens);
  EXPECT_GT(got.stats.accepted_tokens, 21 * kNewTokens * 3 / 4);
}

TEST_P(Invariance, WhenAnotherOutputIsExpected) {
  std::vector<EngineRequest> requests = Expecting(alone_, Requests());
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<int32_t>& expected = requests[i].expected.back();
    if (i % 3 == 0) expected[i] = (expected[i] + 1) % kTinyVocabulary;
    if (i % 3 == 1) expected.resize(i * 2, 1);
    if (i % 3 == 2) expected.erase(expected.begin() + static_cast<int>(i));
  }
  const Outcome got = Serve(GetParam(), kPaced, 1, requests);
  EXPECT_EQ(got.tokens, alone_.tokens);
  EXPECT_TRUE(got.logits == alone_.logits);
  EXPECT_GT(got.stats.drafted_tokens, got.stats.accepted_tokens);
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
  for (const auto& [key, row] : prefilled.logits)
    EXPECT_TRUE(kernels::SameBits(row, alone_.logits.at(key)));
}

TEST(QuantizedInvariance, InACrowdWithAnyChunksAndThreads) {
  std::vector<EngineRequest> requests = Requests();
  requests.resize(5);
  const Logits unrounded =
      Serve({8, DType::kScaled16, true}, {.sequences = 32}, 1, requests).logits;
  Variant coded = {8, DType::kScaled16, true};
  for (const kernels::NamedCoding& named : kernels::SampleCodings())
    coded.codings.push_back(named.coding);
  for (const Variant& variant :
       {Variant{8, DType::kScaled16, true, kernels::Quantization::kInt8},
        Variant{8, DType::kScaled16, true, kernels::Quantization::kInt4}, coded}) {
    const Logits alone = Serve(variant, {}, 1, requests).logits;
    EXPECT_EQ(alone.size(), 7 * kNewTokens);
    EXPECT_NE(alone, unrounded);
    EXPECT_TRUE(Serve(variant, {.threads = 2, .sequences = 32}, 1, requests).logits == alone);
    EXPECT_TRUE(Serve(variant, {3, 7, 400, 32, true, true}, 1, requests).logits == alone);
  }
}

class RecurrentInvariance : public testing::Test {
 protected:
  RecurrentInvariance() {
    requests_.resize(9);
    KeepToThreeTokens(requests_);
    alone_ = Serve(variant_, {}, 1, requests_);
  }

  scheduler::SchedulerStats ExpectAsAlone(const Conditions& conditions, int rounds = 1) {
    const Outcome got = Serve(variant_, conditions, rounds, requests_);
    EXPECT_EQ(got.tokens, alone_.tokens);
    for (const auto& [key, row] : alone_.logits) {
      EXPECT_TRUE(kernels::SameBits(row, got.logits.at(key)));
    }
    return got.stats;
  }

  const Variant variant_ = {.recurrent = true};
  std::vector<EngineRequest> requests_ = Requests();
  Outcome alone_;
};

TEST_F(RecurrentInvariance, InACrowdWithAnyChunksAndWithSnapshots) {
  EXPECT_EQ(alone_.logits.size(), 15 * kNewTokens);
  ExpectAsAlone({.threads = 2, .chunk = 512, .sequences = 32, .plan_ahead = true});
  EXPECT_GT(ExpectAsAlone({1, 7, 400, 32, true, true}, /*rounds=*/2).cached_tokens, 600);
}

TEST_F(RecurrentInvariance, AfterPreemptionAndRejectedDrafts) {
  const scheduler::SchedulerStats stats = ExpectAsAlone(
      {.chunk = 48, .pages = 9, .sequences = 32, .prefix_cache = true, .paced = true, .states = 3});
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  for (EngineRequest& request : requests_) request.max_tokens = 150;
  requests_.resize(3);
  alone_ = Serve(variant_, {}, 1, requests_);
  EXPECT_GT(
      ExpectAsAlone({.pages = 11, .sequences = 32, .prefix_cache = true, .states = 2}).preemptions,
      0);
}

TEST_F(RecurrentInvariance, WhenAnOutputIsExpectedRightlyOrNot) {
  requests_ = Expecting(alone_, requests_);
  for (size_t i = 0; i < requests_.size(); i += 2) ++requests_[i].expected.back()[2 * i];
  const scheduler::SchedulerStats stats = ExpectAsAlone({2, 48, 400, 2, true, true});
  EXPECT_GT(stats.accepted_tokens, 15 * kNewTokens / 2);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
}

// Requests with the same tokens differ in their weights, their adapters and their pictures.
class MixedInvariance : public testing::TestWithParam<Variant> {
 protected:
  MixedInvariance() {
    requests_.resize(10);
    KeepToThreeTokens(requests_);
    AddTinyPictures(requests_);
    alone_ = Serve(GetParam(), {.windows = false}, 1, requests_);
  }

  scheduler::SchedulerStats ExpectAsAlone(const Conditions& conditions, int rounds = 1) {
    const Outcome got = Serve(GetParam(), conditions, rounds, requests_);
    EXPECT_EQ(got.tokens, alone_.tokens);
    for (const auto& [key, row] : alone_.logits) {
      EXPECT_TRUE(kernels::SameBits(row, got.logits.at(key)));
    }
    return got.stats;
  }

  std::vector<EngineRequest> requests_ = Requests();
  Outcome alone_;
};

TEST_P(MixedInvariance, InACrowdWithChunksHitsDraftsAndPreemption) {
  ExpectAsAlone({.threads = 2, .chunk = 512, .sequences = 32, .plan_ahead = true});
  EXPECT_GT(ExpectAsAlone({1, 7, 400, 32, true, true}, /*rounds=*/2).cached_tokens, 400);
  const scheduler::SchedulerStats stats = ExpectAsAlone(
      {.chunk = 30, .pages = 9, .sequences = 32, .prefix_cache = true, .paced = true, .states = 3});
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
}

// Or the test above would show nothing.
TEST_P(MixedInvariance, EachVersionAdapterAndPictureGivesAnotherAnswer) {
  std::vector<EngineRequest> same(TinyVariants::kCount + 1, requests_.back());
  for (uint64_t seed = 0; seed < same.size(); ++seed) {
    same[seed].max_tokens = 1;
    same[seed].sampling =
        std::make_shared<kernels::SamplingParams>(kernels::SamplingParams{.seed = seed});
  }
  same.back().insets[0] = TinyInset(same[0].insets[0], /*seed=*/99);
  std::set<std::vector<float>> answers;
  for (const auto& [key, row] :
       Serve(GetParam(), {.sequences = 32, .prefix_cache = true}, 1, same).logits) {
    answers.insert(row);
  }
  EXPECT_EQ(answers.size(), same.size());
}

std::vector<Variant> MixedVariants() {
  std::vector<Variant> variants = {{.window = 9, .opens = true}, {.recurrent = true}};
  if (std::ranges::count(Maker().kv_types, DType::kF32) > 0) {
    variants.insert(variants.end(),
                    {{.window = 30, .latent = true},
                     {70, DType::kF32, true},
                     {.window = 8, .quantization = kernels::Quantization::kInt4, .opens = true}});
  }
  for (Variant& variant : variants) variant.mixed = true;
  return variants;
}

INSTANTIATE_TEST_SUITE_P(Windows, MixedInvariance, testing::ValuesIn(MixedVariants()),
                         [](const auto& info) { return std::to_string(info.param.window); });

// Most outputs outgrow the short factors, with drafts that run up to the change, and the prompts of
// 64 and 65 tokens end on either side of it.
TEST(LongRopeInvariance, EachRowIsThatOfItsSequenceSoFarComputedAfresh) {
  const Variant variant = {.short_context = 64};
  std::vector<EngineRequest> requests = Requests();
  requests.resize(10);
  requests.erase(requests.begin() + 5, requests.begin() + 7);
  for (int i = 1; i < 4; ++i) requests[i].max_tokens = 52;
  KeepToThreeTokens(requests);
  const Outcome alone = Serve(variant, {}, 1, requests);
  const Outcome crowd = Serve(variant, {2, 48, 9, 32, true, true, /*paced=*/true}, 2, requests);
  EXPECT_TRUE(crowd.tokens == alone.tokens);
  for (const auto& [key, row] : alone.logits)
    ASSERT_TRUE(kernels::SameBits(row, crowd.logits.at(key)));
  EXPECT_GT(crowd.stats.accepted_tokens, 0);
  EXPECT_GT(crowd.stats.cached_tokens, 0);
  EXPECT_GT(crowd.stats.preemptions, 0);

  const Outcome checked = Serve(variant, {2, 48, 9, 32, true, true}, 1, Expecting(alone, requests));
  EXPECT_TRUE(checked.tokens == alone.tokens && checked.logits == alone.logits);
  EXPECT_GT(checked.stats.accepted_tokens, 0);

  constexpr uint64_t kGrowing = 4;
  std::vector<int32_t> all = requests[kGrowing].prompt;
  std::ranges::copy(alone.tokens.at({kGrowing, 0}), std::back_inserter(all));
  for (const int32_t length : {64, 65, 69}) {
    const std::vector<EngineRequest> afresh = {
        {.prompt = {all.begin(), all.begin() + length}, .sampling = requests[kGrowing].sampling}};
    const std::vector<float>& row = alone.logits.at({kGrowing, 0, length});
    EXPECT_TRUE(kernels::SameBits(Serve(variant, {}, 1, afresh).logits.begin()->second, row));
    EXPECT_EQ(Serve({}, {}, 1, afresh).logits.begin()->second == row, length <= 64);
  }
}

// Both kinds of norm, of positions and of mask at once, under a classifier or under nothing.
TEST(EncoderInvariance, AVectorHasTheSameBitsAloneAndInAnyPack) {
  model::ModelConfig config = TinyConfig(0);
  config.names.embedding_norm = "embedding_norm";
  config.names.final_norm = "";
  config.encoder = config.norms.centered = config.norms.bias = true;
  config.norms.place = model::NormPlace::kAfter;
  for (model::LayerConfig& layer : config.layers) {
    std::get<model::DenseConfig>(layer.feed_forward).gated = false;
  }
  config.positions = 600;
  config.padding_id = 1;
  config.segments = 2;
  config.layers[0].attention().mask = {5, 5};
  config.layers[1].attention().mask = {kernels::Band::kUnbounded, kernels::Band::kUnbounded};
  config.layers[1].attention().rope = -1;
  const std::vector<int> lengths = {1, 17, 2, 64, 1, 530, 65, 16};
  for (const model::Head head : {model::Head::kNone, model::Head::kClassifier}) {
    config.head = head;
    const auto vectors = [&](int threads, const std::vector<std::vector<int>>& packs) {
      const std::shared_ptr<kernels::Backend> backend = Maker().make(threads);
      const auto model = TinyModel(config, {700, 0, DType::kScaled16}, *backend,
                                   {.over = model::VectorConfig::Over::kAll}, HeldOn(*backend, {}));
      std::map<int, std::vector<float>> by_input;
      for (const std::vector<int>& pack : packs) {
        kernels::Batch batch;
        for (const int input : pack) {
          std::mt19937 random(input);
          std::vector<int32_t> tokens(lengths[input]);
          for (int32_t& token : tokens) token = random() % kTinyVocabulary;
          for (const int32_t token : tokens) batch.segments.push_back(token % 2);
          batch.pooled.push_back({batch.rows(), batch.rows() + lengths[input]});
          batch.Append(tokens, 0, {});
        }
        const kernels::ModelOutput output = model->Forward(batch, {}).value();
        for (size_t i = 0; i < pack.size(); ++i) by_input[pack[i]] = output.vectors.at(i);
      }
      return by_input;
    };
    const auto alone = vectors(1, {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}});
    EXPECT_NE(alone.at(0), alone.at(4));
    EXPECT_EQ(alone.at(0).size(), head == model::Head::kNone ? config.hidden : 1);
    EXPECT_EQ(vectors(2, {{0, 1, 2, 3, 4, 5, 6, 7}}), alone);
    EXPECT_EQ(vectors(3, {{7, 5, 1}, {4, 0}, {6, 2, 3}}), alone);
  }
}

// Each has another window. A CPU, which has f32 too, has time for more than the emulator.
std::vector<Variant> Variants() {
  std::vector<Variant> variants = {
      {0}, {8, DType::kInt8}, {70, DType::kScaled16, true}, {520, DType::kBf16}};
  if (std::ranges::count(Maker().kv_types, DType::kF32) > 0) {
    variants.insert(variants.end(),
                    {{516}, {66, DType::kF32, true}, {.window = 30, .latent = true}});
  }
  return variants;
}

INSTANTIATE_TEST_SUITE_P(Windows, Invariance, testing::ValuesIn(Variants()),
                         [](const auto& info) { return std::to_string(info.param.window); });

}  // namespace
}  // namespace sardine::engine::crowd
