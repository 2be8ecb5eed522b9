#include "kernels/plan/plan.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/plan/plan_builder.h"

namespace sardine::kernels::plan {

Range TilesCovering(Range keys, int32_t tile_keys) {
  if (keys.empty()) return {};
  return {keys.begin / tile_keys, (keys.end - 1) / tile_keys + 1};
}

int64_t Plan::Bytes() const {
  return BytesIn(tiles) + BytesIn(runs) + BytesIn(cells) + BytesIn(query_order) +
         BytesIn(key_order);
}

bool PlanBuilder::Spend(int64_t steps, int64_t bytes) {
  steps_ += steps;
  too_large_ |= plan_.Bytes() + bytes > limits_.bytes;
  return steps_ <= limits_.steps && !too_large_;
}

void PlanBuilder::StartTile(int32_t sequence, int32_t head, Range queries) {
  const auto next = static_cast<int32_t>(plan_.runs.size());
  plan_.tiles.push_back(
      {.sequence = sequence, .queries = queries, .runs = {next, next}, .head = head});
}

void PlanBuilder::AddRun(Range tiles, bool full) {
  if (tiles.empty()) return;
  QueryTile& tile = plan_.tiles.back();
  const int64_t cost = int64_t{tile.queries.size()} * tiles.size();
  tile.cost += cost;
  plan_.cost += cost;
  if (KeyRun* last = tile.runs.empty() ? nullptr : &plan_.runs.back();
      last != nullptr && last->full == full && last->tiles.end == tiles.begin) {
    last->tiles.end = tiles.end;
    return;
  }
  plan_.runs.push_back({tiles, full, static_cast<int32_t>(plan_.cells.size())});
  ++tile.runs.end;
}

void PlanBuilder::AddCells(int32_t tile, std::span<const uint64_t> rows) {
  uint64_t any = 0;
  uint64_t all = ~any;
  for (const uint64_t row : rows) {
    any |= row;
    all &= row;
  }
  if (any == 0) return;
  const bool full = all == BitsOf({0, shape_.keys});
  AddRun({tile, tile + 1}, full);
  if (full) return;
  plan_.cells.push_back(any);
  plan_.cells.insert(plan_.cells.end(), rows.begin(), rows.end());
}

absl::StatusOr<Plan> PlanBuilder::Finish() {
  if (!Spend(0)) {
    return too_large_ ? Exhausted("the mask's plan is past the limit of ", limits_.bytes, " bytes")
                      : Exhausted("the mask takes more than the limit of ", limits_.steps,
                                  " steps to plan; a step is a query and a tile of keys");
  }
  std::stable_sort(plan_.tiles.begin(), plan_.tiles.end(),
                   [](const QueryTile& a, const QueryTile& b) { return a.cost > b.cost; });
  plan_.tiles.shrink_to_fit();
  plan_.runs.shrink_to_fit();
  plan_.cells.shrink_to_fit();
  return std::move(plan_);
}

absl::StatusOr<Plan> MakePlan(const PlanKey& key, const PlanLimits& limits) {
  PlanBuilder builder(key.tile, limits);
  if (key.pattern.empty()) {
    PlanBand(key, builder);
  } else if (key.pattern.axes.empty()) {
    PlanPattern(key, builder);
  } else {
    PlanNeighborhood(key, builder);
  }
  return builder.Finish();
}

}  // namespace sardine::kernels::plan
