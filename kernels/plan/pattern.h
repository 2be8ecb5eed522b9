// What a mask may have beyond a band, checked and held by value, so that it can key a plan.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/band.h"
#include "sardine/mask.h"

namespace sardine::kernels::plan {

// Query tiles start at each sequence's first query, and key tiles at its key 0.
struct TileShape {
  int32_t queries = 1;
  int32_t keys = 1;

  bool operator==(const TileShape&) const = default;
};

// The index of a row of [sequences][heads][rows], where a dimension of 1 stands for all.
constexpr int64_t BroadcastRow(const std::array<int32_t, 3>& shape, int32_t sequence, int32_t head,
                               int32_t row) {
  const auto index = [&](int axis, int64_t at) { return shape[axis] == 1 ? 0 : at; };
  return (index(0, sequence) * shape[1] + index(1, head)) * shape[2] + index(2, row);
}

// A dense mask, with a bit for each of its elements.
struct DenseBits {
  std::array<int32_t, 3> shape = {};
  int32_t keys = 0;             // Its last dimension.
  std::vector<uint64_t> words;  // With one to spare. Empty if there is no dense mask.

  // Of the 64 keys from `key` on. The bits past the row's end may be anything.
  uint64_t At(int32_t sequence, int32_t head, int32_t query, int32_t key) const {
    if (words.empty()) return ~uint64_t{0};
    const int64_t bit = BroadcastRow(shape, sequence, head, query) * keys + (keys == 1 ? 0 : key);
    const uint64_t bits = words[bit / 64] >> bit % 64 | words[bit / 64 + 1] << 1 << (63 - bit % 64);
    return keys == 1 ? 0 - (bits & 1) : bits;
  }

  bool operator==(const DenseBits&) const = default;
};

// A caller's tile lists. An entry is twice a tile's column, plus 1 if the tile is full.
struct ListedTiles {
  TileShape tile;
  std::array<int32_t, 3> shape = {};
  std::vector<int32_t> starts;  // Of each tile row's entries, which rise. Empty for no lists.
  std::vector<int32_t> entries;

  std::span<const int32_t> Row(int32_t sequence, int32_t head, int32_t tile_row) const {
    const int64_t row = BroadcastRow(shape, sequence, head, tile_row);
    return {entries.begin() + starts[row], entries.begin() + starts[row + 1]};
  }

  bool operator==(const ListedTiles&) const = default;
};

struct MaskPattern {
  int32_t chunk = 0;
  int32_t sink_tokens = 0;
  int32_t heads = 1;  // More if the mask differs among the query heads.
  DenseBits dense;
  ListedTiles listed;
  // None, or three with their extents and kernels, of which some may be 1.
  std::vector<NeighborhoodAxis> axes;
  int32_t additional_keys = 0;

  bool empty() const { return *this == MaskPattern(); }
  bool operator==(const MaskPattern&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const MaskPattern& pattern) {
    for (const NeighborhoodAxis& axis : pattern.axes) {
      state = H::combine(std::move(state), axis.extent, axis.kernel, axis.stride, axis.dilation);
    }
    return H::combine(std::move(state), pattern.chunk, pattern.sink_tokens, pattern.dense.words,
                      pattern.listed.entries);
  }
};

}  // namespace sardine::kernels::plan
