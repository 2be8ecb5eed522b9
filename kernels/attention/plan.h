// A plan lists the tiles of a pack's score matrix that hold a visible cell, so that a kernel's cost
// follows the visible area and not the square of the pack's length.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/attention/mask.h"

namespace sardine {

enum class Device { kCpu, kCuda };

// Query tiles start at each sequence's first query, and key tiles at its key 0.
struct TileShape {
  int32_t queries = 1;
  int32_t keys = 1;

  bool operator==(const TileShape&) const = default;
};

// All that a plan depends on, by value.
struct PlanKey {
  std::vector<int32_t> query_lengths;
  std::vector<int32_t> key_lengths;
  Mask mask;
  TileShape tile;
  Device device = Device::kCpu;

  bool operator==(const PlanKey&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const PlanKey& key) {
    return H::combine(std::move(state), key.query_lengths, key.key_lengths, key.mask.left,
                      key.mask.right, key.tile.queries, key.tile.keys, key.device);
  }
};

// Neighbouring key tiles. In a full tile, each query of the query tile sees all of the tile's keys,
// and the mask need not be evaluated.
struct KeyRun {
  Range tiles;
  bool full = false;

  bool operator==(const KeyRun&) const = default;
};

struct QueryTile {
  int32_t sequence = 0;  // An index into the key's lengths.
  Range queries;         // Within the sequence.
  Range runs;            // Indices into Plan::runs, by rising key. Empty if nothing is visible.
  int64_t cost = 0;      // Queries times key tiles.

  bool operator==(const QueryTile&) const = default;
};

struct Plan {
  // Every query is in one tile. The dearest come first, so that threads taking them in turn finish
  // together.
  std::vector<QueryTile> tiles;
  std::vector<KeyRun> runs;

  std::span<const KeyRun> RunsOf(const QueryTile& tile) const {
    return std::span(runs).subspan(tile.runs.begin, tile.runs.size());
  }

  bool operator==(const Plan&) const = default;
};

Plan MakePlan(const PlanKey& key);

// The tiles that `keys` touches. A decode row has no plan, since its length changes every step:
// this range is all that it needs.
Range TilesCovering(Range keys, int32_t tile_keys);

}  // namespace sardine
