#include "kernels/cuda/sampling_requests.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace sardine::kernels::gpu {

DeviceSamplingRequest StageSamplingRequest(const SamplingRequest& request, StepRunner& step) {
  const SamplingParams& params = *request.params;
  SARDINE_CHECK(params.top_logprobs <= kMaxTopLogprobs);
  const int32_t top_logprobs = std::min(params.top_logprobs, request.vocabulary);
  if (request.given != kNoToken) {
    return {.top_logprobs = top_logprobs,
            .vocabulary = request.vocabulary,
            .given = request.given,
            .ranks = params.ranks};
  }
  std::vector<TokenValue> bias;
  bias.reserve(params.logit_bias.size());
  for (const auto& [token, value] : params.logit_bias) bias.push_back({token, value});
  return {.uniform = UniformOf(request),
          .temperature = params.greedy() ? 0 : params.temperature,
          .top_k = params.top_k,
          .top_p = params.top_p,
          .min_p = params.min_p,
          .top_logprobs = top_logprobs,
          .vocabulary = request.vocabulary,
          .processed_logprobs = params.processed_logprobs,
          .adjusts = AdjustsLogits(request),
          .repetition_penalty = params.repetition_penalty,
          .frequency_penalty = params.frequency_penalty,
          .presence_penalty = params.presence_penalty,
          .prompt_length = request.prompt_length,
          .history = step.StageVarying(request.history),
          .bias = step.StageVarying(bias),
          .forbidden = request.may_stop ? Varying<int32_t>() : step.StageVarying(params.stop_ids),
          .masked = request.allowed != nullptr,
          .allowed = request.allowed ? step.StageVarying(*request.allowed) : Varying<uint32_t>()};
}

SampledToken ReadResult(const SampleResult& result, const DeviceSamplingRequest& request) {
  SampledToken sampled = {.token = result.drawn.token};
  if (sampled.token == kNoToken || request.top_logprobs < 0) return sampled;
  const double temperature =
      request.processed_logprobs && request.temperature > 0 ? request.temperature : 1;
  const double log_total =
      result.best / temperature + std::log(static_cast<double>(result.total) / kWeightUnit);
  const auto logprob = [&](float logit) {
    return static_cast<float>(logit / temperature - log_total);
  };
  sampled.logprob = logprob(result.drawn.value);
  if (request.ranks) sampled.rank = 1 + result.better;
  std::vector<TokenValue> top(result.top, result.top + request.top_logprobs);
  std::sort(top.begin(), top.end(), [](const TokenValue& a, const TokenValue& b) {
    return a.value != b.value ? a.value > b.value : a.token < b.token;
  });
  for (const TokenValue& entry : top) {
    if (std::isfinite(entry.value)) sampled.top.push_back({entry.token, logprob(entry.value)});
  }
  return sampled;
}

}  // namespace sardine::kernels::gpu
