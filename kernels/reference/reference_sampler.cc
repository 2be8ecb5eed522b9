#include "kernels/reference/reference_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sardine::kernels::reference {
namespace {

std::vector<int32_t> BestFirst(std::span<const float> logits) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::stable_sort(tokens.begin(), tokens.end(),
                   [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  return tokens;
}

int32_t Pick(std::span<const float> logits, const SamplingRequest& request) {
  const SamplingParams& params = *request.params;
  std::vector<int32_t> kept = BestFirst(logits);
  const double best = logits[kept[0]];
  if (!std::isfinite(best)) return kNoToken;
  if (params.greedy()) return kept[0];

  const auto weight = [&](int32_t token) {
    return std::exp((logits[token] - best) / params.temperature);
  };
  const auto total = [&] {
    double sum = 0;
    for (const int32_t token : kept) sum += weight(token);
    return sum;
  };
  // How many of `kept`, at least one, it takes to reach `mass`.
  const auto count_to = [&](double mass) {
    size_t count = 1;
    for (double sum = weight(kept[0]); sum < mass && count < kept.size(); ++count) {
      sum += weight(kept[count]);
    }
    return count;
  };
  if (params.top_k > 0 && params.top_k < std::ssize(kept)) kept.resize(params.top_k);
  if (params.top_p < 1) kept.resize(count_to(params.top_p * total()));
  std::erase_if(kept, [&](int32_t t) { return weight(t) < params.min_p || weight(t) == 0; });
  std::sort(kept.begin(), kept.end());
  return kept[count_to(UniformOf(request) * total()) - 1];
}

}  // namespace

SampledToken ReferenceSample(std::span<const float> logits, const SamplingRequest& request) {
  if (!std::all_of(logits.begin(), logits.end(), [](float x) { return std::isfinite(x); })) {
    return {};
  }
  const std::span<const float> allowed = logits.first(request.vocabulary);
  std::vector<float> adjusted(allowed.begin(), allowed.end());
  AdjustLogits(request, adjusted);
  SampledToken sampled = {.token =
                              request.given == kNoToken ? Pick(adjusted, request) : request.given};
  if (sampled.token == kNoToken || request.params->top_logprobs < 0) return sampled;

  const double best = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  const auto logprob = [&](int32_t token) {
    return static_cast<float>(logits[token] - best - std::log(total));
  };
  sampled.logprob = logprob(sampled.token);
  for (const int32_t token : BestFirst(allowed)) {
    if (std::ssize(sampled.top) == request.params->top_logprobs) break;
    sampled.top.push_back({token, logprob(token)});
  }
  return sampled;
}

}  // namespace sardine::kernels::reference
