// Packing never changes an answer: the engine, the model and a backend together, compared
// by the bits of every row of logits.
#include <gtest/gtest.h>

#include <future>
#include <map>
#include <random>
#include <set>

#include "engine/engine.h"
#include "engine/split_step.h"
#include "kernels/random_codes.h"
#include "tests/engine/conditionings.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/tiny_model.h"

namespace sardine::engine {
namespace {

constexpr int kNewTokens = 20;

// A request is known by its seed.
using Logits = std::map<std::tuple<uint64_t, uint32_t, int32_t>, std::vector<float>>;

struct Variant {
  int window = 0;
  DType kv_dtype = DType::kScaled16;
  bool experts = false;  // With them go the other features of the later families.
  kernels::Quantization quantization = kernels::Quantization::kNone;
  int32_t short_context = 0;             // For LongRoPE.
  std::vector<kernels::Coding> codings;  // Of weights that are stored quantized.
  bool recurrent = false;
  bool latent = false;
  bool mixed =
      false;  // Whether requests differ in their adapters and their versions of the weights.
  bool opens = false;  // Whether a picture's positions see each other. If not, they have three.
};

// Each kind of recurrent layer, gated attention, layers with one half, and Nemotron's experts.
void MakeRecurrent(model::ModelConfig& config) {
  using kernels::ScanRule;
  const auto mlp = config.layers[0].feed_forward;
  model::AttentionConfig attention = config.layers[0].attention();
  attention.gated = true;
  const model::ExpertsConfig experts = {
      .count = 6,
      .intermediate = 11,
      .routing = {.chosen = 2, .renormalize = true, .sigmoid = true, .groups = 2},
      .routing_bias = true,
      .activation = kernels::Activation::kReluSquared,
      .gated = false,
      .shared = 9,
      .shared_gate = true,
      .latent = 7};
  config.names.experts.latent = {"to_latent", "from_latent"};
  config.layers = {{model::ScanConfig{{ScanRule::kGatedDelta, 2, 1, 6, 9}}, mlp},
                   {attention, std::monostate()},
                   {std::monostate(), experts},
                   {model::ShortConvolutionConfig{.bias = true}, std::monostate()},
                   {model::ScanConfig{{ScanRule::kMamba2, 2, 1, 5, 4}, {.bias = true}}, mlp}};
}

// Latent attention, and then Gemma 4's features: a layer that reads the first one's keys, inputs
// for each layer, and experts beside the MLP.
void AddLatents(model::ModelConfig& config) {
  config.layers[0].attention().value_norm = config.layers[0].attention().values_are_keys = true;
  config.layers.push_back(config.layers[0]);
  config.layers[1].mixer = model::AttentionConfig{
      .heads = 3, .kv_heads = 1, .head_dim = 22, .scale = 0.2F, .latent = {10, 7, 5, 9}};
  config.layers[2].attention().keys_from = 0;
  config.layers[2].feed_forward = model::ExpertsConfig{.count = 6,
                                                       .intermediate = 11,
                                                       .routing = {.chosen = 2, .groups = 2},
                                                       .shared = 9,
                                                       .beside_mlp = true};
  for (int i = 0; i < 3; ++i) {
    config.layers[i].input = {5, i};
    config.layers[i].scaled = true;
  }
}

model::ModelConfig ConfigOf(const Variant& variant) {
  model::ModelConfig config = TinyConfig(variant.window);
  config.ropes[0].short_context = variant.short_context;
  config.ropes[0].long_frequencies = {0.9F, 0.2F, 0.05F, 0.01F, 0.002F, 0.0004F};
  if (variant.recurrent) MakeRecurrent(config);
  if (variant.latent) AddLatents(config);
  config.inset_depth = kTinyInsetDepth;
  if (variant.opens) config.layers[0].attention().opens = true;
  if (variant.mixed && !variant.opens) config.ropes[0].axes = {0, 1, 2, 0, 1, 2};
  if (!variant.experts) return config;
  config.ropes[0].gain_period = 60;
  for (int i = 0; i < 35; ++i)
    config.ropes[0].query_gains.push_back(1 + 0.02F * static_cast<float>(i));
  config.layers[0].attention().qk_norm_spans_heads = true;
  constexpr kernels::Activation kGelu = kernels::Activation::kGeluTanh;
  config.norms.place = model::NormPlace::kAround;
  config.norms.adds_one = true;
  config.names.experts.stack_biases = {"gate_up_bias", "", "down_bias"};
  config.logit_softcap = 3;
  config.logit_divisor = 1.5F;
  config.residual_multiplier = 0.7F;
  config.ropes.push_back({.frequencies = {0.5F, 0.05F}});
  config.layers[0].attention().softcap = 3;
  std::get<model::DenseConfig>(config.layers[0].feed_forward).activation = kGelu;
  // Its heads have another shape than the first layer's, and so a place of their own in a block.
  config.layers[1] = {model::AttentionConfig{.heads = 4,
                                             .kv_heads = 2,
                                             .head_dim = 8,
                                             .scale = 0.4F,
                                             .softcap = 3,
                                             .rope = 1,
                                             .sinks = true},
                      model::ExpertsConfig{.count = 5,
                                           .intermediate = 11,
                                           .routing = {.chosen = 3},
                                           .activation = kernels::Activation::kClampedSwish,
                                           .routed_bias = true}};
  return config;
}

// The first is what the server would choose.
const kernels::BackendMaker& Maker() {
  static const kernels::BackendMaker maker = kernels::AllBackends().front();
  return maker;
}

// As the server holds weights.
kernels::Quantization HeldOn(const kernels::Backend& backend, const Variant& variant) {
  const bool plain = backend.OperandType() != DType::kF32 || variant.kv_dtype == DType::kF32;
  return std::max(variant.quantization,
                  plain ? kernels::Quantization::kNone : kernels::Quantization::kInt16);
}

struct Conditions {
  int threads = 1;
  int chunk = 2048;
  int pages = 400;
  int sequences = 1;
  bool prefix_cache = false;
  bool plan_ahead = false;
  bool paced = false;   // With drafts wherever there is a match, and a target gap.
  bool windows = true;  // Whether a sliding layer lets go of the pages that it cannot see.
  int tenants = 1;
  int parts = 1;    // So many requests are sent as one.
  int states = 64;  // The pool has room for these besides its pages.
};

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
      request.prompt.push_back((i < 20 || seed % 2 == 0 ? common() : own()) % kTinyVocabulary);
    }
    request.sampling = std::make_shared<kernels::SamplingParams>(
        kernels::SamplingParams{.temperature = seed % 4 == 0 ? 0.0F : 1.5F,
                                .top_p = 0.9F,
                                .frequency_penalty = seed % 3 == 0 ? 0.5F : 0,
                                .seed = seed});
    requests.push_back(request);
  }
  return requests;
}

// With three tokens to choose from there is always a draft, and it is often wrong.
void KeepToThreeTokens(std::vector<EngineRequest>& requests) {
  for (EngineRequest& request : requests) {
    for (int32_t& token : request.prompt) token %= 3;
    kernels::SamplingParams sampling = *request.sampling;
    sampling.logit_bias = {{0, 50}, {1, 50}, {2, 50}};
    request.sampling = std::make_shared<kernels::SamplingParams>(sampling);
  }
}

struct Outcome {
  Logits logits;
  std::map<std::pair<RequestId, int32_t>, std::vector<int32_t>> tokens;
  scheduler::SchedulerStats stats;
};

// Every round sends all the requests at once. The outcome is the last round's.
Outcome Serve(const Variant& variant, const Conditions& c, int rounds = 1,
              const std::vector<EngineRequest>& requests = Requests()) {
  const std::shared_ptr<kernels::Backend> backend = Maker().make(c.threads);
  const model::ModelConfig config = ConfigOf(variant);
  cache::CacheLayout layout = c.windows ? CacheLayoutOf(config, 2048) : cache::CacheLayout();
  layout.state_blocks = model::Model::StateBlocks(config, {.kv_dtype = variant.kv_dtype}, *backend);
  const int pages = c.pages + c.states * layout.state_blocks;
  const model::ModelLimits limits = {
      .batch_tokens = c.chunk + (variant.opens ? kLongestTinyInset : 0),
      .kv_pages = pages,
      .kv_dtype = variant.kv_dtype,
      .layout = layout,
      .insets = variant.mixed};
  const TinyVariants weights(config, limits, *backend, HeldOn(*backend, variant), variant.codings,
                             variant.mixed);
  Outcome outcome;
  std::atomic<int> open = 0;
  std::promise<void> all_sent;
  const std::shared_future<void> sent = all_sent.get_future();
  const auto forward = [&](void* version, const kernels::Batch& batch,
                           std::span<const kernels::SamplingRequest> draws) {
    auto* model = static_cast<model::Model*>(version);
    Executor::Result result = model->Forward(batch, draws);
    for (int row = 0; row < std::ssize(draws); ++row) {
      const kernels::SamplingRequest& draw = draws[row];
      outcome.logits[{draw.params->seed, draw.choice, draw.position}] =
          backend->Read(model->logits().Slice(row, 1));
    }
    return result;
  };
  Engine engine(
      {.scheduler = {.pages = pages,
                     .max_sequences = c.sequences,
                     .prefix_cache = c.prefix_cache,
                     .speculation = c.paced,
                     .target_gap = c.paced ? 1.0 : 0.0,
                     .short_context = variant.short_context,
                     .layout = layout,
                     .whole_insets = variant.opens},
       .batch_tokens = c.chunk,
       .vocabulary = kTinyVocabulary,
       .plan_ahead = c.plan_ahead,
       .cost = scheduler::StepCost({.step = 0.5, .row = 0.02})},
      [&](const kernels::Batch& batch, std::span<const kernels::SamplingRequest> draws) {
        return ForwardByVersion(batch, draws, forward);
      },
      [&](const std::vector<Event>& events) {
        for (const Event& event : events) {
          EXPECT_TRUE(event.status.ok()) << event.status;
          const RequestId index = event.request % 100 + event.part;
          outcome.tokens[{index, event.choice}].push_back(event.sampled.token);
          open -= event.finish != FinishReason::kNotYet || !event.status.ok() ? 1 : 0;
        }
      });
  // Holds the engine's thread, so that the first steps do not depend on how fast requests come.
  std::promise<void> held;
  engine.ClearPrefixCache([&] {
    held.set_value();
    sent.wait();
  });
  held.get_future().wait();
  for (int round = 0; round < rounds; ++round) {
    outcome.tokens.clear();
    outcome.logits.clear();
    for (int i = 0; i < std::ssize(requests); i += c.parts) {
      const auto parts = std::span(requests).subspan(i, c.parts);
      for (const EngineRequest& part : parts) open += part.choices;
      const uint64_t tenant = i / c.parts % c.tenants;
      engine.Submit(100 * round + i, {parts.begin(), parts.end()},
                    {tenant, tenant, weights.For(parts[0].sampling->seed)});
    }
    if (round == 0) all_sent.set_value();
    EXPECT_TRUE(Eventually([&] { return open == 0; }, 600));
  }
  outcome.stats = engine.Stats();
  EXPECT_EQ(outcome.stats.pages_in_use, 0);
  return outcome;
}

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
}  // namespace sardine::engine
