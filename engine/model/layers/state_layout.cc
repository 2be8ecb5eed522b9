#include "engine/model/layers/state_layout.h"

#include <utility>

#include "base/integers.h"

namespace sardine::model {
namespace {

int64_t TileBytes(int lines) { return int64_t{sizeof(float)} * lines * kernels::kStateColumns; }

}  // namespace

StateLayout::Place StateLayout::Add(int lines, int tiles) {
  int32_t& count = lists_[lines].count;
  return {lines, std::exchange(count, count + tiles)};
}

int64_t StateLayout::LargestTileBytes() const {
  return lists_.empty() ? 0 : TileBytes(lists_.rbegin()->first);
}

void StateLayout::FitTo(int64_t block_bytes) {
  for (auto& [lines, list] : lists_) {
    list.tiles = {lines, blocks_, static_cast<int32_t>(block_bytes / TileBytes(lines))};
    blocks_ += CeilDiv(list.count, list.tiles.per_block);
  }
}

kernels::StateLayer StateLayout::Of(Place place) const {
  kernels::StateLayer layer = {cache_, lists_.at(place.lines).tiles};
  layer.tiles.first = place.first;
  return layer;
}

}  // namespace sardine::model
