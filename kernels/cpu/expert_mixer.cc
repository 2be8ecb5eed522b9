#include "kernels/cpu/expert_mixer.h"

#include <algorithm>
#include <limits>

namespace sardine::kernels::cpu {

void ExpertMixer::Run(Rows in, Rows scores, const PackedExperts& experts, const ExpertRows& work,
                      Rows out) {
  const int chosen = experts.chosen;
  choices_.resize(int64_t{in.count} * chosen);
  weights_.Resize(pool_.threads(), experts.count);
  const auto choices_of = [&](int row) {
    return std::span(choices_).subspan(row * chosen, chosen);
  };
  pool_.ParallelFor(in.count, [&](int row, int thread) {
    Route(scores[row], experts, weights_[thread], choices_of(row).data());
  });
  Group(experts.count);
  pool_.ParallelFor(in.count, [&](int row, int /*thread*/) {
    for (const Choice& choice : choices_of(row)) {
      std::copy_n(in[row], in.width, work.inputs[choice.slot]);
    }
  });
  Multiply(work.inputs, experts.gate_up, work.mlp);
  Multiply(work.mlp, experts.down, work.outputs);
  pool_.ParallelFor(in.count, [&](int row, int /*thread*/) {
    std::fill_n(out[row], out.width, 0.0F);
    for (const Choice& choice : choices_of(row)) {
      kernels_.add_scaled(work.outputs[choice.slot], choice.weight, out.width, out[row]);
    }
  });
}

void ExpertMixer::Route(const float* scores, const Experts& experts, float* weights,
                        Choice* choices) const {
  const std::span<const float> all(scores, experts.count);
  if (!kernels_.all_finite(all)) {
    for (int i = 0; i < experts.chosen; ++i) {
      choices[i] = {i, std::numeric_limits<float>::quiet_NaN()};
    }
    return;
  }
  // An insertion sort of the best so far, which most experts leave alone after one comparison.
  for (int expert = 0; expert < experts.count; ++expert) {
    int place = std::min(expert, experts.chosen);
    for (; place > 0 && scores[expert] > scores[choices[place - 1].expert]; --place) {
      if (place < experts.chosen) choices[place] = choices[place - 1];
    }
    if (place < experts.chosen) choices[place].expert = expert;
  }
  double total = kernels_.exp_sum(all, scores[choices[0].expert], 1, weights);
  if (experts.renormalize) {
    total = 0;
    for (int i = 0; i < experts.chosen; ++i) total += weights[choices[i].expert];
  }
  for (int i = 0; i < experts.chosen; ++i) {
    choices[i].weight = static_cast<float>(weights[choices[i].expert] / total);
  }
}

// A counting sort of the choices by expert.
void ExpertMixer::Group(int experts) {
  slots_.assign(experts, {});
  for (const Choice& choice : choices_) ++slots_[choice.expert].end;
  int32_t taken = 0;
  for (Range& slots : slots_) {
    const int32_t count = slots.end;
    slots = {taken, taken};
    taken += count;
  }
  for (Choice& choice : choices_) choice.slot = slots_[choice.expert].end++;
}

void ExpertMixer::Multiply(Rows in, const std::vector<PackedPieces>& matrices, Rows out) {
  list_.clear();
  for (size_t expert = 0; expert < matrices.size(); ++expert) {
    const Range slots = slots_[expert];
    list_.push_back({in.Slice(slots.begin, slots.size()), &matrices[expert],
                     out.Slice(slots.begin, slots.size())});
  }
  products_.Run(list_);
}

}  // namespace sardine::kernels::cpu
