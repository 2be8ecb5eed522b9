// A plan lists the tiles of a pack's score matrix that hold a visible cell, so that a kernel's cost
// follows the visible area and not the square of the pack's length.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/band.h"
#include "kernels/plan/pattern.h"

namespace sardine::kernels::plan {

// All that a plan depends on, by value.
struct PlanKey {
  std::vector<int32_t> query_lengths;
  std::vector<int32_t> key_lengths;
  Band mask;
  // With a pattern, a key tile has at most 64 keys, and a power of two for a neighborhood.
  TileShape tile;
  Device device = Device::kCpu;
  // The position of each sequence's first query. If empty, its queries are its last positions.
  std::vector<int32_t> offsets;
  // A neighborhood's plan is for one sequence, and serves the whole batch.
  MaskPattern pattern;

  int32_t OffsetOf(int32_t sequence) const {
    return offsets.empty() ? key_lengths[sequence] - query_lengths[sequence] : offsets[sequence];
  }

  bool operator==(const PlanKey&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const PlanKey& key) {
    return H::combine(std::move(state), key.query_lengths, key.key_lengths, key.mask.left,
                      key.mask.right, key.tile.queries, key.tile.keys, key.device, key.offsets,
                      key.pattern);
  }
};

// Neighbouring key tiles. In a full tile, each query of the query tile sees all of the tile's keys,
// and the mask need not be evaluated.
struct KeyRun {
  Range tiles;
  bool full = false;
  int32_t cells = 0;  // Where a partial run starts in Plan::cells.

  // Where one of its tiles does, in a query tile of `queries`.
  constexpr int64_t CellsOf(int32_t tile, int32_t queries) const {
    return cells + int64_t{tile - tiles.begin} * (queries + 1);
  }
  bool operator==(const KeyRun&) const = default;
};

struct QueryTile {
  int32_t sequence = 0;  // An index into the key's lengths.
  Range queries;         // Within the sequence.
  Range runs;            // Indices into Plan::runs, by rising key. Empty if nothing is visible.
  int32_t head = 0;      // Below MaskPattern::heads.
  int64_t cost = 0;      // Queries times key tiles.

  bool operator==(const QueryTile&) const = default;
};

struct Plan {
  // Every query is in one tile. The dearest come first, so that threads taking them in turn finish
  // together.
  std::vector<QueryTile> tiles;
  std::vector<KeyRun> runs;
  int64_t cost = 0;

  // A kernel evaluates a band itself. Any other mask is evaluated here, so that kernels need not
  // know it: a partial tile has a word with a bit for each key that any of its queries sees, and
  // then a word for each query.
  std::vector<uint64_t> cells;

  // A neighborhood is tiled in boxes. Its tiles count places in these orders, which give the query
  // or the key at each place, or -1 where a box sticks out of the grid.
  std::vector<int32_t> query_order;
  std::vector<int32_t> key_order;

  std::span<const KeyRun> RunsOf(const QueryTile& tile) const {
    return std::span(runs).subspan(tile.runs.begin, tile.runs.size());
  }
  int32_t QueryAt(int32_t place) const { return query_order.empty() ? place : query_order[place]; }
  int32_t KeyAt(int32_t place) const { return key_order.empty() ? place : key_order[place]; }
  int64_t Bytes() const;

  bool operator==(const Plan&) const = default;
};

struct PlanLimits {
  int64_t steps = INT64_MAX;         // Of building it. A step is about one query in one key tile.
  int64_t bytes = int64_t{4} << 30;  // At most this, so that its indices fit in 32 bits.
};

// The only error is ResourceExhausted.
absl::StatusOr<Plan> MakePlan(const PlanKey& key, const PlanLimits& limits = {});

// The tiles that `keys` touches. A decode row has no plan, since its length changes every step:
// this range is all that it needs.
Range TilesCovering(Range keys, int32_t tile_keys);

}  // namespace sardine::kernels::plan
