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

// Steps 3 to 5, for logits that have had step 2.
class Distribution {
 public:
  Distribution(std::span<const float> logits, const SamplingParams& params)
      : logits_(logits),
        greedy_(params.greedy()),
        temperature_(greedy_ ? 1 : params.temperature),
        kept_(BestFirst(logits)),
        best_(logits[kept_[0]]) {
    std::erase_if(kept_, [&](int32_t token) { return !std::isfinite(logits[token]); });
    if (greedy_ || kept_.empty()) return;
    if (params.top_k > 0 && params.top_k < std::ssize(kept_)) kept_.resize(params.top_k);
    if (params.top_p < 1) kept_.resize(CountTo(kept_, params.top_p));
    std::erase_if(kept_, [&](int32_t token) { return Weight(token) < params.min_p; });
  }

  int32_t Pick(double uniform) const {
    if (kept_.empty()) return kNoToken;
    if (greedy_) return kept_[0];
    std::vector<int32_t> by_id = kept_;
    std::erase_if(by_id, [&](int32_t token) { return Weight(token) == 0; });
    std::sort(by_id.begin(), by_id.end());
    return by_id[CountTo(by_id, uniform) - 1];
  }

  // Lists only tokens below `vocabulary`.
  void AddLogprobs(int32_t count, int32_t vocabulary, SampledToken& sampled) const {
    const double log_total = std::log(Total(kept_));
    const auto logprob = [&](int32_t token) {
      return static_cast<float>(Exponent(token) - log_total);
    };
    sampled.logprob = logprob(sampled.token);
    for (const int32_t token : kept_) {
      if (std::ssize(sampled.top) == count) break;
      if (token < vocabulary) sampled.top.push_back({token, logprob(token)});
    }
  }

 private:
  double Exponent(int32_t token) const { return (logits_[token] - best_) / temperature_; }
  double Weight(int32_t token) const { return std::exp(Exponent(token)); }

  double Total(std::span<const int32_t> tokens) const {
    double sum = 0;
    for (const int32_t token : tokens) sum += Weight(token);
    return sum;
  }

  // How many of `tokens`, at least one, it takes to reach that share of their weight.
  size_t CountTo(std::span<const int32_t> tokens, double share) const {
    const double mass = share * Total(tokens);
    size_t count = 1;
    for (double sum = Weight(tokens[0]); sum < mass && count < tokens.size(); ++count) {
      sum += Weight(tokens[count]);
    }
    return count;
  }

  std::span<const float> logits_;
  bool greedy_;
  double temperature_;
  std::vector<int32_t> kept_;  // The best first.
  double best_;
};

}  // namespace

SampledToken ReferenceSample(std::span<const float> logits, const SamplingRequest& request) {
  if (!std::all_of(logits.begin(), logits.end(), [](float x) { return std::isfinite(x); })) {
    return {};
  }
  const SamplingParams& params = *request.params;
  const bool draws = request.given == kNoToken;
  std::vector<float> adjusted(logits.begin(), logits.begin() + request.vocabulary);
  AdjustLogits(request, adjusted);
  const Distribution processed(adjusted, params);
  SampledToken sampled = {.token = draws ? processed.Pick(UniformOf(request)) : request.given};
  if (sampled.token == kNoToken || params.top_logprobs < 0) return sampled;

  (draws && params.processed_logprobs ? processed : Distribution(logits, {}))
      .AddLogprobs(params.top_logprobs, request.vocabulary, sampled);
  if (draws || !params.ranks) return sampled;
  sampled.rank = 1;
  for (const int32_t token : BestFirst(logits)) {
    if (token == sampled.token) break;
    sampled.rank += token < request.vocabulary ? 1 : 0;
  }
  return sampled;
}

}  // namespace sardine::kernels::reference
