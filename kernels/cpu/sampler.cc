#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>

namespace sardine {

Sampled Sampler::Sample(std::span<const float> logits, const Draw& draw) {
  if (!kernels_.all_finite(logits)) return {};
  const std::span<const float> allowed = logits.first(draw.vocabulary);
  std::span<const float> adjusted = allowed;
  const bool draws = draw.given == kNoToken;
  if (draws && AdjustsLogits(draw)) {
    adjusted_.assign(allowed.begin(), allowed.end());
    AdjustLogits(draw, adjusted_);
    adjusted = adjusted_;
  }
  weights_.resize(logits.size());
  Sampled sampled = {.token = draws ? Pick(adjusted, draw) : draw.given};
  if (sampled.token == kNoToken || draw.params->top_logprobs < 0) return sampled;

  const float best = kernels_.max(logits);
  const double log_total = best + std::log(kernels_.exp_sum(logits, best, 1, weights_.data()));
  sampled.logprob = static_cast<float>(logits[sampled.token] - log_total);
  FindBest(allowed, draw.params->top_logprobs);
  std::sort(candidates_.begin(), candidates_.end());
  for (const Candidate& candidate : candidates_) {
    sampled.top.push_back({candidate.token, static_cast<float>(candidate.logit - log_total)});
  }
  return sampled;
}

int32_t Sampler::Pick(std::span<const float> logits, const Draw& draw) {
  const SamplingParams& params = *draw.params;
  const float best = kernels_.max(logits);
  if (!std::isfinite(best)) return kNoToken;
  if (params.greedy()) return std::find(logits.begin(), logits.end(), best) - logits.begin();

  double total = kernels_.exp_sum(logits, best, 1 / params.temperature, weights_.data());
  if (params.top_k > 0 && params.top_k < std::ssize(logits)) {
    FindBest(logits, params.top_k);
    std::sort(candidates_.begin(), candidates_.end(),
              [](const Candidate& a, const Candidate& b) { return a.token < b.token; });
    total = WeightOf(candidates_);
  } else {
    // Tokens this light cannot together hold the share that top-p drops, so it keeps none of them.
    const double light = (1.0 - params.top_p) * total / (2.0 * std::ssize(logits));
    FindHeavy(logits, std::max<double>(light, params.min_p));
  }
  if (params.top_p < 1) KeepBestUpTo(params.top_p * total);
  std::erase_if(candidates_, [&](const Candidate& candidate) {
    return weights_[candidate.token] < params.min_p || weights_[candidate.token] == 0;
  });

  double left = UniformOf(draw) * WeightOf(candidates_);
  for (const Candidate& candidate : candidates_) {
    left -= weights_[candidate.token];
    if (left <= 0) return candidate.token;
  }
  return candidates_.back().token;
}

// A heap with the worst on top, which most tokens leave alone after one comparison.
void Sampler::FindBest(std::span<const float> logits, int count) {
  candidates_.clear();
  if (count == 0) return;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (std::ssize(candidates_) == count) {
      if (logits[token] <= candidates_.front().logit) continue;
      std::pop_heap(candidates_.begin(), candidates_.end());
      candidates_.pop_back();
    }
    candidates_.push_back({logits[token], token});
    std::push_heap(candidates_.begin(), candidates_.end());
  }
}

void Sampler::FindHeavy(std::span<const float> logits, double min_weight) {
  candidates_.clear();
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (weights_[token] >= min_weight) candidates_.push_back({logits[token], token});
  }
}

// Bisects for the last token that is needed to reach `mass`, and keeps the candidates' order.
void Sampler::KeepBestUpTo(double mass) {
  ranked_ = candidates_;
  auto low = ranked_.begin();
  for (auto high = ranked_.end(); high - low > 1;) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high);
    const double better = WeightOf({low, middle});
    if (better >= mass) {
      high = middle;
    } else {
      mass -= better;
      low = middle;
    }
  }
  std::erase_if(candidates_, [&](const Candidate& candidate) { return *low < candidate; });
}

double Sampler::WeightOf(std::span<const Candidate> candidates) const {
  double sum = 0;
  for (const Candidate& candidate : candidates) sum += weights_[candidate.token];
  return sum;
}

}  // namespace sardine
