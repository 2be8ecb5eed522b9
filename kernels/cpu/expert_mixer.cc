#include "kernels/cpu/expert_mixer.h"

#include <algorithm>
#include <array>
#include <limits>

namespace sardine::kernels::cpu {
namespace {

// The experts of the other groups rank below all.
void KeepBestGroups(std::span<float> keys, const Routing& routing) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  const size_t size = keys.size() / routing.groups;
  std::array<float, kMaxExpertGroups> sums = {};
  for (int group = 0; group < routing.groups; ++group) {
    float best = kLowest;
    float second = kLowest;
    for (const float key : keys.subspan(group * size, size)) {
      second = std::max(second, std::min(best, key));
      best = std::max(best, key);
    }
    sums[group] = routing.sigmoid ? best + second : best;
  }
  for (int group = 0; group < routing.groups; ++group) {
    int ahead = 0;
    for (int other = 0; other < routing.groups; ++other) {
      ahead += sums[other] > sums[group] || (sums[other] == sums[group] && other < group) ? 1 : 0;
    }
    if (ahead >= routing.chosen_groups)
      std::ranges::fill(keys.subspan(group * size, size), kLowest);
  }
}

}  // namespace

void ExpertMixer::Run(Rows in, Rows scores, const PackedExperts& experts, const ExpertRows& work,
                      Rows out, Backend& backend) {
  const int chosen = experts.routing.chosen;
  choices_.resize(int64_t{in.count} * chosen);
  weights_.Resize(pool_.threads(), 2 * experts.count);
  const auto choices_of = [&](int row) {
    return std::span(choices_).subspan(row * chosen, chosen);
  };
  pool_.ParallelFor(in.count, [&](int row, int thread) {
    Route({scores[row], scores[row] + experts.count}, experts, weights_[thread], choices_of(row));
    if (experts.scales.empty()) return;
    for (Choice& choice : choices_of(row)) choice.weight *= experts.scales[0][choice.expert];
  });
  Group(experts.count);
  const Rows own = experts.shares.empty() ? work.mlp : work.own_mlp;
  products_.Run(ProductsOf(work.inputs, experts.gate_up, own), [&](int expert, int row) {
    const int slot = slots_[expert].begin + row;
    std::copy_n(in[choice_of_[slot] / chosen], in.width, work.inputs[slot]);
  });
  // Every shard has made the same choices, and so has the same slots.
  if (const int slots = in.count * chosen; !experts.shares.empty()) {
    backend.Gather(own.First(slots), experts.shares, work.mlp.First(slots));
  }
  products_.Run(ProductsOf(work.mlp, experts.down, work.outputs));
  pool_.ParallelFor(in.count, [&](int row, int /*thread*/) {
    std::fill_n(out[row], out.width, 0.0F);
    for (const Choice& choice : choices_of(row)) {
      kernels_.add_scaled(work.outputs[choice.slot], choice.weight, out.width, out[row]);
    }
  });
}

// An insertion sort of the best so far, which most experts leave alone after one comparison.
void ExpertMixer::ChooseBest(std::span<const float> keys, std::span<Choice> choices) {
  const auto chosen = static_cast<int>(choices.size());
  for (int expert = 0; expert < std::ssize(keys); ++expert) {
    int place = std::min(expert, chosen);
    for (; place > 0 && keys[expert] > keys[choices[place - 1].expert]; --place) {
      if (place < chosen) choices[place] = choices[place - 1];
    }
    if (place < chosen) choices[place].expert = expert;
  }
}

void ExpertMixer::Route(std::span<const float> scores, const Experts& experts, float* scratch,
                        std::span<Choice> choices) const {
  if (!kernels_.all_finite(scores)) {
    for (int i = 0; i < std::ssize(choices); ++i) {
      choices[i] = {i, std::numeric_limits<float>::quiet_NaN()};
    }
    return;
  }
  if (experts.routing.sigmoid) return RouteBySigmoid(scores, experts, scratch, choices);
  const std::span<float> keys(scratch + experts.count, experts.count);
  std::ranges::copy(scores, keys.begin());
  if (experts.routing.groups > 1) KeepBestGroups(keys, experts.routing);
  ChooseBest(keys, choices);
  double total = kernels_.exp_sum(scores, scores[choices[0].expert], 1, scratch);
  if (experts.routing.renormalize) {
    total = 0;
    for (const Choice& choice : choices) total += scratch[choice.expert];
  }
  for (Choice& choice : choices) {
    choice.weight = static_cast<float>(scratch[choice.expert] / total * experts.routing.scale);
  }
}

void ExpertMixer::RouteBySigmoid(std::span<const float> scores, const Experts& experts,
                                 float* scratch, std::span<Choice> choices) const {
  const Routing& routing = experts.routing;
  kernels_.sigmoid(scores, scratch);
  const std::span<float> keys(scratch + experts.count, experts.count);
  std::copy_n(scratch, experts.count, keys.begin());
  if (!experts.bias.empty()) kernels_.add_scaled(experts.bias[0], 1, experts.count, keys.data());
  if (routing.groups > 1) KeepBestGroups(keys, routing);
  ChooseBest(keys, choices);
  double total = routing.epsilon;
  for (const Choice& choice : choices) total += scratch[choice.expert];
  const double scale = routing.renormalize ? routing.scale / total : routing.scale;
  for (Choice& choice : choices) choice.weight = static_cast<float>(scratch[choice.expert] * scale);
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
  choice_of_.resize(choices_.size());
  for (int32_t i = 0; i < std::ssize(choices_); ++i) {
    choices_[i].slot = slots_[choices_[i].expert].end++;
    choice_of_[choices_[i].slot] = i;
  }
}

std::span<const Product> ExpertMixer::ProductsOf(Rows in, const std::vector<PackedPieces>& matrices,
                                                 Rows out) {
  list_.clear();
  for (size_t expert = 0; expert < matrices.size(); ++expert) {
    const Range slots = slots_[expert];
    list_.push_back({in.Slice(slots.begin, slots.size()), &matrices[expert],
                     out.Slice(slots.begin, slots.size())});
  }
  return list_;
}

}  // namespace sardine::kernels::cpu
