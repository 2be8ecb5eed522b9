#include "engine/model/place.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <variant>
#include <vector>

#include "base/status.h"

namespace sardine::model {
namespace {

// These count only the large matrices.

double WeightsOf(std::monostate /*none*/, double /*hidden*/) { return 0; }

double WeightsOf(const AttentionConfig& attention, double hidden) {
  const LatentConfig& latent = attention.latent;
  if (latent.rank == 0) {
    const double keys = attention.keys_from < 0 ? 2 * attention.kv_heads : 0;
    return hidden * attention.head_dim * ((attention.gated ? 3 : 2) * attention.heads + keys);
  }
  const double source = latent.query_rank > 0 ? latent.query_rank : hidden;
  const double head = (source + latent.rank) * latent.key_dim +
                      source * (attention.head_dim - latent.rank) +
                      (hidden + latent.rank) * latent.value_dim;
  return hidden * (attention.head_dim + latent.query_rank) + attention.heads * head;
}

double WeightsOf(const ScanConfig& scan, double hidden) {
  return hidden * (scan.shape.inputs() + 2 * scan.shape.values());
}

double WeightsOf(const ShortConvolutionConfig& /*convolution*/, double hidden) {
  return 4 * hidden * hidden;
}

double WeightsOf(const DenseConfig& dense, double hidden) {
  return (dense.gated ? 3 : 2) * hidden * dense.intermediate;
}

double WeightsOf(const ExpertsConfig& experts, double hidden) {
  const double width = experts.latent > 0 ? experts.latent : hidden;
  return (experts.gated ? 3 : 2) *
         (width * experts.count * experts.intermediate + hidden * experts.shared);
}

// Entry i has those of the first i layers. The first layer counts the token tables too, and the
// last one the head.
std::vector<double> WeightsBefore(const ModelConfig& config) {
  const double vocabulary = config.vocabulary;
  const auto weigh = [&](const auto& half) { return WeightsOf(half, config.hidden); };
  std::vector<double> sums = {0};
  double sum = vocabulary * (config.hidden + config.InputColumns());
  for (const LayerConfig& layer : config.layers) {
    sum += std::visit(weigh, layer.mixer) + std::visit(weigh, layer.feed_forward);
    sums.push_back(sum);
  }
  if (config.generates()) sums.back() += vocabulary * config.hidden;
  return sums;
}

// The layers that may start a stage, in order. A layer is with the one whose keys it reads.
std::vector<int> PossibleStarts(const ModelConfig& config) {
  std::vector<int> starts;
  for (int i = 0; i < std::ssize(config.layers); ++i) {
    starts.push_back(i);
    if (!config.layers[i].borrows_keys()) continue;
    std::erase_if(starts,
                  [&](int start) { return start > config.layers[i].attention().keys_from; });
  }
  return starts;
}

absl::Status CheckSize(std::string_view flag, int size, int most, std::string_view why) {
  if (size >= 1 && size <= most) return absl::OkStatus();
  return Invalid(flag, " ", size, " cannot work for this model, since ", why, "; ",
                 most == 1 ? "only 1 can" : Cat("any size from 1 to ", most, " can"));
}

}  // namespace

absl::Status CheckPlace(const ModelConfig& config) {
  int heads = std::numeric_limits<int>::max();
  for (const LayerConfig& layer : config.layers) {
    if (layer.attends()) heads = std::min(heads, layer.attention().heads);
  }
  RETURN_IF_ERROR(CheckSize("tensor-parallel-size", config.place.shards, heads,
                            "each shard needs an attention head"));
  const std::vector<int> starts = PossibleStarts(config);
  return CheckSize("pipeline-parallel-size", config.place.stages, static_cast<int>(starts.size()),
                   starts.size() == config.layers.size()
                       ? "each stage needs a layer"
                       : "each stage needs a layer, and layers that share keys stay together");
}

// Each stage in turn ends as near as it can to an equal part of what is left.
kernels::Range LayersOfStage(const ModelConfig& config) {
  const kernels::GroupPlace& place = config.place;
  const auto layers = static_cast<int>(config.layers.size());
  if (place.stages == 1) return {0, layers};
  const std::vector<int> starts = PossibleStarts(config);
  SARDINE_CHECK(place.stages <= std::ssize(starts));
  const std::vector<double> before = WeightsBefore(config);
  auto start = starts.begin();
  for (int stage = 0; stage < place.stages - 1; ++stage) {
    const int left = place.stages - stage;
    const double target = before[*start] + (before.back() - before[*start]) / left;
    const auto miss = [&](int layer) { return std::abs(before[layer] - target); };
    const auto next = std::ranges::min_element(start + 1, starts.end() - (left - 2), {}, miss);
    if (stage == place.stage) return {*start, *next};
    start = next;
  }
  return {*start, layers};
}

}  // namespace sardine::model
