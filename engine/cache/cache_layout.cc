#include "engine/cache/cache_layout.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/integers.h"
#include "kernels/batch.h"

namespace sardine::cache {
namespace {

// Each is built, copied and sent to the device in every step.
constexpr int kMostTables = 16;

// The layers of each group by its lookback, `full` first.
using GroupedLayers = std::map<int32_t, std::vector<int>, std::greater<>>;

// Which of a group's blocks each of its layers goes into, in order.
std::vector<int> FillBlocks(std::span<const int> members, std::span<const int64_t> sizes,
                            int64_t block_size) {
  std::vector<int> blocks;
  int block = 0;
  int64_t used = 0;
  for (const int layer : members) {
    if (used + sizes[layer] > block_size) {
      ++block;
      used = 0;
    }
    used += sizes[layer];
    blocks.push_back(block);
  }
  return blocks;
}

int BlocksOf(std::span<const int> filled) { return filled.empty() ? 0 : filled.back() + 1; }

// A block may have room that no layer uses. This wastes the least of that, counting it twice in
// `full`, where every token pays for it, and then has the fewest tables.
int64_t ChooseBlockSize(const GroupedLayers& groups, std::span<const int64_t> sizes) {
  std::set<int64_t, std::greater<>> choices;
  int64_t largest = 0;
  for (const auto& [lookback, members] : groups) {
    int64_t sum = 0;
    for (const int layer : members) {
      largest = std::max(largest, sizes[layer]);
      choices.insert({sum += sizes[layer], largest});
    }
  }
  int64_t best = choices.empty() ? 0 : *choices.begin();
  int64_t least_cost = INT64_MAX;
  for (const int64_t size : choices) {
    int tables = 0;
    int64_t cost = 0;
    for (const auto& [lookback, members] : groups) {
      const int blocks = BlocksOf(FillBlocks(members, sizes, size));
      tables += blocks;
      cost += blocks * size * (lookback == kernels::Band::kUnbounded ? 2 : 1);
    }
    if (size < largest || tables > kMostTables) break;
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

int64_t CacheLayout::PositionsOfState() const {
  return int64_t{state_blocks} * kernels::kPageTokens / BlocksPerPage();
}

int64_t CacheLayout::BlocksFor(int64_t tokens, int32_t rows) const {
  int64_t blocks = int64_t{kStatesOfSequence} * state_blocks;
  for (const CacheGroup& group : groups) {
    blocks += group.blocks * std::min(CeilDiv(tokens, kernels::kPageTokens), group.MostPages(rows));
  }
  return blocks;
}

CacheLayout LayOutCache(std::span<const kernels::Band> masks, int64_t context,
                        std::vector<int64_t> sizes) {
  const auto layers = static_cast<int>(masks.size());
  GroupedLayers groups = {{kernels::Band::kUnbounded, {}}};
  for (int layer = 0; layer < layers; ++layer) {
    const bool slides = int64_t{masks[layer].left} + 1 < context;
    groups[slides ? masks[layer].left : kernels::Band::kUnbounded].push_back(layer);
  }
  sizes.resize(layers, 1);
  const int64_t size = ChooseBlockSize(groups, sizes);
  CacheLayout layout = {.groups = {}, .layers = std::vector<LayerTable>(layers)};
  for (const auto& [lookback, members] : groups) {
    const int first = layout.BlocksPerPage();
    const std::vector<int> blocks = FillBlocks(members, sizes, size);
    for (size_t i = 0; i < members.size(); ++i)
      layout.layers[members[i]] = {first + blocks[i], first};
    layout.groups.push_back({lookback, BlocksOf(blocks)});
  }
  return layout;
}

}  // namespace sardine::cache
