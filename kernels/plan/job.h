// What the dispatcher hands to a kernel.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/plan/problem.h"

namespace sardine::kernels::plan {

// The plain variant of a kernel knows a band, and the general one everything.
enum class Variant { kPlain, kGeneral };

// A task is a query tile of the plan, for some query heads that share a KV head.
struct TaskGrid {
  int32_t tiles = 0;
  int32_t copies = 1;  // The sequences that share the plan, if it is a neighborhood's.
  int32_t lanes = 1;   // Tasks for each tile and sequence.
  int32_t group = 1;   // Query heads in a task.

  constexpr int64_t size() const { return int64_t{tiles} * copies * lanes; }
  constexpr int64_t TileOf(int64_t task) const { return task / lanes / copies; }
  constexpr int32_t SequenceOf(int64_t task, const QueryTile& tile) const {
    return tile.sequence + static_cast<int32_t>(task / lanes % copies);
  }
  constexpr int32_t FirstHeadOf(int64_t task, const QueryTile& tile) const {
    return tile.head + static_cast<int32_t>(task % lanes) * group;
  }
  bool operator==(const TaskGrid&) const = default;
};

struct Tiling {
  TileShape tile;
  int32_t group = 1;
};

// For tasks of at most `rows` rows, where a row is a query and a head.
inline Tiling TilingOf(const Problem& problem, int32_t rows, int32_t tile_keys) {
  int32_t group = problem.key.pattern.heads > 1 ? 1 : std::min(rows, problem.group());
  while (problem.group() % group != 0) --group;
  return {{rows / group, tile_keys}, group};
}

inline TaskGrid GridOf(const Problem& problem, const Plan& plan, int32_t group) {
  return {static_cast<int32_t>(plan.tiles.size()),
          problem.is_neighborhood() ? problem.placement.count() : 1,
          problem.heads / problem.key.pattern.heads / group, group};
}

// A kernel writes every row of the results, also those that are in no sequence.
struct Job {
  const Problem& problem;
  const Plan& plan;
  TaskGrid grid;
  Variant variant;
  const MutableTensor& output;
  const MutableTensor& lse;  // May be absent.
  const Proceed& proceed;    // May be empty.
};

// For results in host memory: gives the rows that are in no sequence those of an empty one.
inline void FillUnusedRows(const Problem& problem, const MutableTensor& output,
                           const MutableTensor& lse) {
  const int64_t used = int64_t{problem.placement.UsedQueryRows()} * problem.heads;
  std::fill(output.data.begin() + used * problem.value_dim * SizeOf(output.dtype),
            output.data.end(), std::byte{0});
  if (lse.absent()) return;
  const std::span values(reinterpret_cast<float*>(lse.data.data()), ElementsOf(lse.shape));
  std::fill(values.begin() + used, values.end(), -INFINITY);
}

}  // namespace sardine::kernels::plan
