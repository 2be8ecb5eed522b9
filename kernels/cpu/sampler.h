#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/sampling.h"

namespace sardine {

// The steps of sampling.h in time linear in the vocabulary, which is never sorted. An object holds
// only working memory, for one thread.
class Sampler {
 public:
  explicit Sampler(const KernelSet& kernels) : kernels_(kernels) {}

  Sampled Sample(std::span<const float> logits, const Draw& draw);

 private:
  struct Candidate {
    float logit;
    int32_t token;

    // The better one is less.
    bool operator<(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };

  int32_t Pick(std::span<const float> logits, const Draw& draw);
  // These leave their result in `candidates_`.
  void FindBest(std::span<const float> logits, int count);
  void FindHeavy(std::span<const float> logits, double min_weight);
  void KeepBestUpTo(double mass);
  double WeightOf(std::span<const Candidate> candidates) const;

  const KernelSet& kernels_;
  std::vector<float> adjusted_;
  std::vector<float> weights_;  // By token.
  std::vector<Candidate> candidates_;
  std::vector<Candidate> ranked_;
};

}  // namespace sardine
