#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/sampling.h"

namespace sardine::kernels::cpu {

// The steps of sampling.h in a few vector passes over the vocabulary, which is never sorted. An
// object holds only working memory, for one thread.
class Sampler {
 public:
  explicit Sampler(const KernelSet& kernels) : kernels_(kernels) {}

  // `maxima` is the kernels' survey of the logits.
  SampledToken Sample(std::span<const float> logits, std::span<const float> maxima,
                      const SamplingRequest& request);

 private:
  struct Candidate {
    float logit;
    int32_t token;

    // The better one is less.
    bool operator<(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };

  // `maxima_` are those of these logits.
  int32_t Pick(std::span<const float> logits, const SamplingRequest& request);
  // Both give `sampled` its logprobs. The second follows Pick, and takes the same logits.
  void AddRawLogprobs(std::span<const float> logits, std::span<const float> maxima,
                      const SamplingRequest& request, SampledToken& sampled);
  void AddProcessedLogprobs(std::span<const float> logits, const SamplingParams& params,
                            SampledToken& sampled);
  int32_t RankOf(std::span<const float> logits, Candidate given);
  // All that follows top-k. `best` is the largest of `logits`, into which it returns an index.
  int32_t PickAmong(std::span<const float> logits, float best, const SamplingRequest& request);
  // Top-p. It keeps the tokens that weigh at least the result, once it has set some weights to 0.
  float KeepShare(std::span<const float> logits, double total, double share);
  // The token that `uniform` falls on, among those that weigh at least `least`.
  int32_t Locate(float least, double uniform);
  // Leaves its result in `candidates_`. No logit is above its block's entry in `maxima`, which may
  // be empty.
  void FindBest(std::span<const float> logits, std::span<const float> maxima, int count);
  std::span<const int32_t> FindBetween(std::span<const float> values, float low, float high);
  // Each weight is multiplied by `scale`, and rounded down.
  int64_t WeightOf(std::span<const Candidate> candidates, double scale) const;

  const KernelSet& kernels_;
  std::vector<float> adjusted_;
  std::vector<float> maxima_;  // By block.
  std::vector<float> top_logits_;
  std::vector<int32_t> top_tokens_;
  std::vector<float> weights_;         // By token.
  float least_weight_ = 0;             // That top-p and min-p keep.
  std::vector<double> block_weights_;  // Of the tokens that are kept.
  std::vector<int32_t> found_;
  std::vector<Candidate> candidates_;
};

}  // namespace sardine::kernels::cpu
