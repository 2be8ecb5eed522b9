#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/integers.h"
#include "base/portable_math.h"

namespace sardine::kernels::cpu {
namespace {

// Ranking this many tokens takes about as long as one more pass that would halve them.
constexpr double kFewTokens = 256;
// Ties never become few.
constexpr int kMostBisections = 12;

std::span<const float> BlockAt(std::span<const float> values, size_t start) {
  return values.subspan(start, std::min<size_t>(kSampleBlock, values.size() - start));
}

bool CutsAtTopK(const SamplingParams& params, std::span<const float> logits) {
  return params.top_k > 0 && params.top_k < std::ssize(logits);
}

}  // namespace

SampledToken Sampler::Sample(std::span<const float> logits, std::span<const float> maxima,
                             const SamplingRequest& request) {
  if (!kernels_.all_finite(maxima)) return {};
  const std::span<const float> allowed = logits.first(request.vocabulary);
  std::span<const float> adjusted = allowed;
  const bool requests = request.given == kNoToken;
  size_t unchanged = allowed.size() / kSampleBlock;
  if (requests && AdjustsLogits(request)) {
    adjusted_.assign(allowed.begin(), allowed.end());
    AdjustLogits(request, adjusted_);
    adjusted = adjusted_;
    unchanged = 0;
  }
  maxima_.assign(maxima.begin(), maxima.begin() + unchanged);
  while (maxima_.size() * kSampleBlock < adjusted.size()) {
    maxima_.push_back(kernels_.max(BlockAt(adjusted, maxima_.size() * kSampleBlock)));
  }
  SampledToken sampled = {.token = requests ? Pick(adjusted, request) : request.given};
  if (sampled.token == kNoToken || request.params->top_logprobs < 0) return sampled;
  if (requests && request.params->processed_logprobs) {
    AddProcessedLogprobs(adjusted, *request.params, sampled);
  } else {
    AddRawLogprobs(logits, maxima, request, sampled);
  }
  if (!requests && request.params->ranks) {
    sampled.rank = RankOf(allowed, {logits[sampled.token], sampled.token});
  }
  return sampled;
}

void Sampler::AddRawLogprobs(std::span<const float> logits, std::span<const float> maxima,
                             const SamplingRequest& request, SampledToken& sampled) {
  weights_.resize(logits.size());
  const float best = kernels_.max(maxima);
  const double log_total = best + PortableLog(kernels_.exp_sum(logits, best, 1, weights_.data()));
  sampled.logprob = static_cast<float>(logits[sampled.token] - log_total);
  FindBest(logits.first(request.vocabulary), maxima, request.params->top_logprobs);
  std::sort(candidates_.begin(), candidates_.end());
  for (const Candidate& candidate : candidates_) {
    sampled.top.push_back({candidate.token, static_cast<float>(candidate.logit - log_total)});
  }
}

void Sampler::AddProcessedLogprobs(std::span<const float> logits, const SamplingParams& params,
                                   SampledToken& sampled) {
  const bool greedy = params.greedy();
  const bool shortened = !greedy && CutsAtTopK(params, logits);
  const std::span<const float> weighed = shortened ? std::span<const float>(top_logits_) : logits;
  const float best = kernels_.max(weighed);
  weights_.resize(weighed.size());
  const double log_total =
      PortableLog(greedy ? kernels_.exp_sum(weighed, best, 1, weights_.data())
                         : std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0));
  const auto logprob = [&](double logit) {
    return static_cast<float>((logit - best) / (greedy ? 1 : params.temperature) - log_total);
  };
  sampled.logprob = logprob(logits[sampled.token]);
  FindBest(weighed, {}, params.top_logprobs);
  std::sort(candidates_.begin(), candidates_.end());
  for (const auto& [logit, index] : candidates_) {
    if (!std::isfinite(logit) || (!greedy && weights_[index] < least_weight_)) continue;
    sampled.top.push_back({shortened ? top_tokens_[index] : index, logprob(logit)});
  }
}

int32_t Sampler::RankOf(std::span<const float> logits, Candidate given) {
  const size_t before = std::min<size_t>(given.token, logits.size());
  const size_t earlier = FindBetween(logits.first(before), given.logit, INFINITY).size();
  const size_t later =
      FindBetween(logits.subspan(before), std::nextafter(given.logit, INFINITY), INFINITY).size();
  return static_cast<int32_t>(1 + earlier + later);
}

int32_t Sampler::Pick(std::span<const float> logits, const SamplingRequest& request) {
  const SamplingParams& params = *request.params;
  const float best = kernels_.max(maxima_);
  if (!std::isfinite(best)) return kNoToken;
  if (params.greedy()) {
    const int32_t start = FindBetween(maxima_, best, INFINITY).front() * kSampleBlock;
    return start + FindBetween(BlockAt(logits, start), best, INFINITY).front();
  }
  if (!CutsAtTopK(params, logits)) return PickAmong(logits, best, request);

  FindBest(logits, maxima_, params.top_k);
  std::ranges::sort(candidates_, {}, &Candidate::token);
  top_logits_.clear();
  top_tokens_.clear();
  for (const Candidate& candidate : candidates_) {
    top_logits_.push_back(candidate.logit);
    top_tokens_.push_back(candidate.token);
  }
  return top_tokens_[PickAmong(top_logits_, best, request)];
}

int32_t Sampler::PickAmong(std::span<const float> logits, float best,
                           const SamplingRequest& request) {
  const SamplingParams& params = *request.params;
  weights_.resize(logits.size());
  const double total = kernels_.exp_sum(logits, best, 1 / params.temperature, weights_.data());
  const float least = params.top_p < 1 ? KeepShare(logits, total, params.top_p) : 0;
  least_weight_ = std::max(least, params.min_p);
  return Locate(std::max(least_weight_, std::numeric_limits<float>::min()), UniformOf(request));
}

// Bisects for the weight of the last token that is kept, and ranks only the few that are close.
float Sampler::KeepShare(std::span<const float> logits, double total, double share) {
  const double mass = share * total;
  // Tokens this light cannot together hold the share that is dropped, so none of them is kept.
  auto low = static_cast<float>((total - mass) / (2.0 * std::ssize(logits)));
  float high = INFINITY;
  double from_low = total;  // No less than the tokens from `low` on weigh, which reaches `mass`.
  double from_high = 0;     // What those from `high` on weigh, which does not.
  for (int i = 0; i < kMostBisections && from_low - from_high > kFewTokens * low; ++i) {
    const float middle = std::sqrt(low * std::min(high, 1.0F));  // The best weighs 1.
    const double sum = kernels_.sum_from(weights_, middle);
    if (sum >= mass) {
      low = middle;
      from_low = sum;
    } else {
      high = middle;
      from_high = sum;
    }
  }

  candidates_.clear();
  for (const int32_t token : FindBetween(weights_, low, high)) {
    candidates_.push_back({logits[token], token});
  }
  // The order that nth_element leaves is the library's own, so weights are summed as integers.
  const double scale = 0x1p62 / total;
  auto missing = static_cast<int64_t>(std::ceil((mass - from_high) * scale));
  auto first = candidates_.begin();
  auto end = candidates_.end();
  while (end - first > 1) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end);
    const int64_t better = WeightOf({first, middle}, scale);
    if (better >= missing) {
      end = middle;
    } else {
      missing -= better;
      first = middle;
    }
  }
  for (; end != candidates_.end(); ++end) weights_[end->token] = 0;
  return low;
}

// Where rounding leaves the number past the end of a block or of all, it falls on the last token.
int32_t Sampler::Locate(float least, double uniform) {
  block_weights_.clear();
  for (size_t start = 0; start < weights_.size(); start += kSampleBlock) {
    block_weights_.push_back(kernels_.sum_from(BlockAt(weights_, start), least));
  }
  while (block_weights_.back() == 0) block_weights_.pop_back();
  double left = uniform * std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0);
  size_t block = 0;
  while (block + 1 < block_weights_.size() &&
         (block_weights_[block] == 0 || block_weights_[block] < left)) {
    left -= block_weights_[block++];
  }
  const std::span<const float> weights = BlockAt(weights_, block * kSampleBlock);
  int32_t picked = 0;
  for (const int32_t index : FindBetween(weights, least, INFINITY)) {
    picked = index;
    left -= weights[index];
    if (left <= 0) break;
  }
  return static_cast<int32_t>(block * kSampleBlock) + picked;
}

// A heap with the worst on top. Once it is full, it sees only tokens that beat its worst.
void Sampler::FindBest(std::span<const float> logits, std::span<const float> maxima, int count) {
  candidates_.clear();
  if (count == 0) return;
  int32_t start = 0;
  for (; start < std::min<int64_t>(count, std::ssize(logits)); ++start) {
    candidates_.push_back({logits[start], start});
  }
  std::make_heap(candidates_.begin(), candidates_.end());
  for (int32_t end = 0; start < std::ssize(logits); start = end) {
    end = std::min(RoundUp(start + 1, kSampleBlock), static_cast<int32_t>(logits.size()));
    if (!maxima.empty() && maxima[start / kSampleBlock] <= candidates_.front().logit) continue;
    const float least = std::nextafter(candidates_.front().logit, INFINITY);
    for (const int32_t index : FindBetween(logits.subspan(start, end - start), least, INFINITY)) {
      if (logits[start + index] <= candidates_.front().logit) continue;
      std::pop_heap(candidates_.begin(), candidates_.end());
      candidates_.back() = {logits[start + index], start + index};
      std::push_heap(candidates_.begin(), candidates_.end());
    }
  }
}

// The result lasts until the next call.
std::span<const int32_t> Sampler::FindBetween(std::span<const float> values, float low,
                                              float high) {
  if (found_.size() < values.size()) found_.resize(values.size());
  return std::span(found_).first(kernels_.find_between(values, low, high, found_.data()));
}

int64_t Sampler::WeightOf(std::span<const Candidate> candidates, double scale) const {
  int64_t sum = 0;
  for (const Candidate& candidate : candidates) {
    sum += static_cast<int64_t>(weights_[candidate.token] * scale);
  }
  return sum;
}

}  // namespace sardine::kernels::cpu
