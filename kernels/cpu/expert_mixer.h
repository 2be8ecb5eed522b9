#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/products.h"

namespace sardine::kernels::cpu {

struct PackedExperts : Experts {
  std::vector<PackedPieces> gate_up;
  std::vector<PackedPieces> down;
  std::vector<Range> shares;
};

// Backend::MixExperts on the CPU. All that it is given must outlive it.
class ExpertMixer {
 public:
  ExpertMixer(const KernelSet& kernels, ThreadPool& pool, ProductRunner& products)
      : kernels_(kernels), pool_(pool), products_(products) {}

  // `backend` gathers the shares, if there are any.
  void Run(Rows in, Rows scores, const PackedExperts& experts, const ExpertRows& work, Rows out,
           Backend& backend);

 private:
  struct Choice {
    int32_t expert = 0;
    float weight = 0;
    int32_t slot = 0;  // Its row of the work.
  };

  // `scratch` has two floats for each expert.
  void Route(std::span<const float> scores, const Experts& experts, float* scratch,
             std::span<Choice> choices) const;
  void RouteBySigmoid(std::span<const float> scores, const Experts& experts, float* scratch,
                      std::span<Choice> choices) const;
  static void ChooseBest(std::span<const float> keys, std::span<Choice> choices);
  void Group(int experts);
  // The result lasts until the next call.
  std::span<const Product> ProductsOf(Rows in, const std::vector<PackedPieces>& matrices, Rows out);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  ProductRunner& products_;
  std::vector<Choice> choices_;     // By row, the best first.
  std::vector<Range> slots_;        // By expert.
  std::vector<int32_t> choice_of_;  // By slot.
  std::vector<Product> list_;
  Scratch weights_;  // By thread.
};

}  // namespace sardine::kernels::cpu
