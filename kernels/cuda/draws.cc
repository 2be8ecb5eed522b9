#include "kernels/cuda/draws.h"

#include <algorithm>
#include <cmath>

#include "kernels/base/status.h"

namespace sardine::gpu {

DeviceDraw StageDraw(const Draw& draw, StepRunner& step) {
  const SamplingParams& params = *draw.params;
  SARDINE_CHECK(params.top_logprobs <= kMaxTopLogprobs);
  const int32_t top_logprobs = std::min(params.top_logprobs, draw.vocabulary);
  if (draw.given != kNoToken) {
    return {.top_logprobs = top_logprobs, .vocabulary = draw.vocabulary, .given = draw.given};
  }
  std::vector<TokenValue> bias;
  bias.reserve(params.logit_bias.size());
  for (const auto& [token, value] : params.logit_bias) bias.push_back({token, value});
  return {.uniform = UniformOf(draw),
          .temperature = params.greedy() ? 0 : params.temperature,
          .top_k = params.top_k,
          .top_p = params.top_p,
          .min_p = params.min_p,
          .top_logprobs = top_logprobs,
          .vocabulary = draw.vocabulary,
          .adjusts = AdjustsLogits(draw),
          .repetition_penalty = params.repetition_penalty,
          .frequency_penalty = params.frequency_penalty,
          .presence_penalty = params.presence_penalty,
          .prompt_length = draw.prompt_length,
          .history = step.StageVarying(draw.history),
          .bias = step.StageVarying(bias),
          .forbidden = draw.may_stop ? Varying<int32_t>() : step.StageVarying(params.stop_ids),
          .masked = draw.allowed != nullptr,
          .allowed = draw.allowed ? step.StageVarying(*draw.allowed) : Varying<uint32_t>()};
}

Sampled ReadResult(const DrawResult& result, const DeviceDraw& draw) {
  Sampled sampled = {.token = result.drawn.token};
  if (sampled.token == kNoToken || draw.top_logprobs < 0) return sampled;
  const double log_total = result.best + std::log(static_cast<double>(result.total) / kWeightUnit);
  sampled.logprob = static_cast<float>(result.drawn.value - log_total);
  std::vector<TokenValue> top(result.top, result.top + draw.top_logprobs);
  std::sort(top.begin(), top.end(), [](const TokenValue& a, const TokenValue& b) {
    return a.value != b.value ? a.value > b.value : a.token < b.token;
  });
  for (const TokenValue& entry : top) {
    sampled.top.push_back({entry.token, static_cast<float>(entry.value - log_total)});
  }
  return sampled;
}

}  // namespace sardine::gpu
