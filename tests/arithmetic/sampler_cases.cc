// Every setting of the sampler, over GPT-2's vocabulary.
#include <cmath>

#include "tests/arithmetic/case.h"
#include "tests/arithmetic/made_up.h"

namespace sardine::golden {
namespace {

constexpr int kLogits = 50257;
constexpr int kDraws = 6;

// Flat, peaked, or full of ties, as a quantized head can make them.
std::vector<float> MadeUpLogits(int draw, Numbers& numbers) {
  std::vector<float> logits = numbers.Floats(kLogits, draw % 3 == 0 ? 0.3F : 1.1F);
  if (draw % 3 != 2) return logits;
  for (float& logit : logits) logit = std::floor(logit * 4) / 4;
  return logits;
}

absl::Status Draw(const std::string& name, kernels::SamplingParams params, bool masked,
                  kernels::Backend& backend, Bits& bits) {
  Numbers numbers(name);
  params.seed = 0x0123456789ABCDEF;
  params.stop_ids = numbers.Tokens(300, kLogits);
  kernels::SamplingRequest request = {.params = std::make_shared<kernels::SamplingParams>(params),
                                      .vocabulary = kLogits - 3,
                                      .may_stop = !masked,
                                      .prompt_length = 1000};
  if (params.NeedsHistory()) request.history = numbers.Tokens(9000, kLogits / 4);
  if (masked) {
    auto mask = std::make_shared<kernels::TokenMask>(kLogits / 32);
    for (uint32_t& word : *mask) word = numbers.Below(3) == 0 ? numbers.Below(INT32_MAX) : 0;
    request.allowed = std::move(mask);
  }
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> logits,
                   backend.Allocate(1, kLogits, DType::kF32));
  const kernels::Batch no_rows;
  for (int draw = 0; draw < kDraws; ++draw) {
    backend.Write(MadeUpLogits(draw, numbers), *logits);
    request.position = 1'000'000 + draw;
    request.choice = draw;
    kernels::SampledToken sampled;
    backend.BeginStep(no_rows, {});
    backend.Sample(*logits, {&request, 1}, {&sampled, 1});
    RETURN_IF_ERROR(backend.EndStep());
    bits.Add(sampled);
  }
  return absl::OkStatus();
}

Case SamplerCase(std::string_view setting, const kernels::SamplingParams& params,
                 bool masked = false) {
  const std::string name = Cat("sampler/", setting);
  return {name, std::bind_front(Draw, name, params, masked)};
}

}  // namespace

std::vector<Case> SamplerCases() {
  kernels::SamplingParams all = {.temperature = 1.3F,
                                 .top_k = 20'000,
                                 .top_p = 0.97F,
                                 .min_p = 1e-6F,
                                 .repetition_penalty = 1.1F,
                                 .frequency_penalty = -0.7F,
                                 .presence_penalty = 0.3F,
                                 .top_logprobs = 5};
  for (int token = 0; token < kLogits; token += 41) all.logit_bias.emplace_back(token, 1.7F);
  kernels::SamplingParams processed = all;
  processed.processed_logprobs = true;
  return {
      SamplerCase("greedy", {.temperature = 0, .top_logprobs = kernels::kMaxTopLogprobs}),
      SamplerCase("temperature", {.temperature = 1.7F, .top_logprobs = 0}),
      SamplerCase("top-k", {.temperature = 3, .top_k = 50}),
      SamplerCase("top-p", {.temperature = 1.5F, .top_p = 0.9F}),
      SamplerCase("min-p", {.temperature = 2, .min_p = 0.01F}),
      SamplerCase("penalties", {.temperature = 1.5F,
                                .repetition_penalty = 0.8F,
                                .frequency_penalty = -0.9F,
                                .presence_penalty = -0.4F}),
      SamplerCase("mask", {.top_p = 0.99F}, /*masked=*/true),
      SamplerCase("all", all, /*masked=*/true),
      SamplerCase("processed", processed, /*masked=*/true),
      SamplerCase("processed-temperature",
                  {.temperature = 0.7F, .top_logprobs = 3, .processed_logprobs = true}),
  };
}

}  // namespace sardine::golden
