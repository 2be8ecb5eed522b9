#pragma once

#include <span>

#include "kernels/plan/plan.h"

namespace sardine::kernels::plan {

// Writes a plan, a query tile at a time, and each of those by rising key tile.
class PlanBuilder {
 public:
  PlanBuilder(TileShape shape, const PlanLimits& limits) : shape_(shape), limits_(limits) {}

  // Counts work, and bytes that are about to be taken. False from when a limit is passed, and the
  // caller then stops.
  bool Spend(int64_t steps, int64_t bytes = 0);

  void StartTile(int32_t sequence, int32_t head, Range queries);
  void AddRun(Range tiles, bool full);
  // `rows` has, for each query, a bit for each key that it sees in the tile.
  void AddCells(int32_t tile, std::span<const uint64_t> rows);

  Plan& plan() { return plan_; }
  absl::StatusOr<Plan> Finish();

 private:
  const TileShape shape_;
  const PlanLimits limits_;
  Plan plan_;
  int64_t steps_ = 0;
  bool too_large_ = false;
};

// The three kinds of mask.
void PlanBand(const PlanKey& key, PlanBuilder& builder);
void PlanPattern(const PlanKey& key, PlanBuilder& builder);
void PlanNeighborhood(const PlanKey& key, PlanBuilder& builder);

}  // namespace sardine::kernels::plan
