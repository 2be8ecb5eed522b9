#include "engine/cache/cache_layout.h"

#include <algorithm>
#include <functional>
#include <map>

#include "base/integers.h"
#include "kernels/batch.h"

namespace sardine::cache {
namespace {

// Each is built, copied and sent to the device in every step.
constexpr int kMostTables = 16;

// The layers of each group by its lookback, `full` first.
using GroupedLayers = std::map<int32_t, std::vector<int>, std::greater<>>;

// A group's last block may have room that no layer uses. This wastes the least of that, counting it
// twice in `full`, where every token pays for it, and then has the fewest tables.
int LayersPerBlock(const GroupedLayers& groups, int layers) {
  int best = layers;
  int least_cost = INT32_MAX;
  for (int size = layers; size >= 1; --size) {
    int tables = 0;
    int cost = 0;
    for (const auto& [lookback, members] : groups) {
      const int blocks = CeilDiv(static_cast<int>(members.size()), size);
      tables += blocks;
      cost += blocks * size * (lookback == kernels::Band::kUnbounded ? 2 : 1);
    }
    if (tables > kMostTables) break;
    if (cost < least_cost) {
      least_cost = cost;
      best = size;
    }
  }
  return best;
}

}  // namespace

int32_t CacheGroup::FirstPage(int32_t position) const {
  return std::max(0, position - lookback) / kernels::kPageTokens;
}

int64_t CacheGroup::MostPages(int32_t rows) const {
  return CeilDiv(int64_t{lookback} + rows - 1, kernels::kPageTokens) + 1;
}

int32_t CacheLayout::BlocksPerPage() const {
  int32_t blocks = 0;
  for (const CacheGroup& group : groups) blocks += group.blocks;
  return blocks;
}

int64_t CacheLayout::BlocksFor(int64_t tokens, int32_t rows) const {
  int64_t blocks = int64_t{kStatesOfSequence} * state_blocks;
  for (const CacheGroup& group : groups) {
    blocks += group.blocks * std::min(CeilDiv(tokens, kernels::kPageTokens), group.MostPages(rows));
  }
  return blocks;
}

CacheLayout LayOutCache(std::span<const kernels::Band> masks, int64_t context) {
  const auto layers = static_cast<int>(masks.size());
  GroupedLayers groups = {{kernels::Band::kUnbounded, {}}};
  for (int layer = 0; layer < layers; ++layer) {
    const bool slides = int64_t{masks[layer].left} + 1 < context;
    groups[slides ? masks[layer].left : kernels::Band::kUnbounded].push_back(layer);
  }
  const int size = LayersPerBlock(groups, layers);
  CacheLayout layout = {.groups = {}, .layers = std::vector<LayerTable>(layers)};
  for (const auto& [lookback, members] : groups) {
    const int first = layout.BlocksPerPage();
    const auto count = static_cast<int>(members.size());
    for (int i = 0; i < count; ++i) layout.layers[members[i]] = {first + i / size, first};
    layout.groups.push_back({lookback, CeilDiv(count, size)});
  }
  return layout;
}

}  // namespace sardine::cache
