// Serves requests on the tiny model under given conditions, and keeps every row of logits.
#pragma once

#include <gtest/gtest.h>

#include <future>
#include <map>
#include <random>

#include "engine/engine.h"
#include "engine/split_step.h"
#include "tests/engine/conditionings.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/tiny_model.h"

namespace sardine::engine::crowd {

inline constexpr int kNewTokens = 20;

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
inline void MakeRecurrent(model::ModelConfig& config) {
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
inline void AddLatents(model::ModelConfig& config) {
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

inline model::ModelConfig ConfigOf(const Variant& variant) {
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
inline const kernels::BackendMaker& Maker() {
  static const kernels::BackendMaker maker = kernels::AllBackends().front();
  return maker;
}

// As the server holds weights.
inline kernels::Quantization HeldOn(const kernels::Backend& backend, const Variant& variant) {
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
inline std::vector<EngineRequest> Requests() {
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
inline void KeepToThreeTokens(std::vector<EngineRequest>& requests) {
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
inline Outcome Serve(const Variant& variant, const Conditions& c, int rounds = 1,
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

}  // namespace sardine::engine::crowd
