#include "kernels/attention/plan.h"

#include <algorithm>

#include "kernels/base/integers.h"

namespace sardine {
namespace {

void AddTile(const PlanKey& key, int32_t sequence, Range queries, Plan& plan) {
  const int32_t key_length = key.key_lengths[sequence];
  const int32_t offset = key_length - key.query_lengths[sequence];
  // A band only moves right, so the first and last queries bound what any sees and what all see.
  const Range first = key.mask.Visible(offset + queries.begin, key_length);
  const Range last = key.mask.Visible(offset + queries.end - 1, key_length);
  const Range any = TilesCovering({first.begin, last.end}, key.tile.keys);
  Range full = {CeilDiv(last.begin, key.tile.keys), first.end / key.tile.keys};
  if (full.empty()) full = {any.end, any.end};

  const auto first_run = static_cast<int32_t>(plan.runs.size());
  for (const KeyRun run : {KeyRun{{any.begin, full.begin}, false}, KeyRun{full, true},
                           KeyRun{{full.end, any.end}, false}}) {
    if (!run.tiles.empty()) plan.runs.push_back(run);
  }
  plan.tiles.push_back({.sequence = sequence,
                        .queries = queries,
                        .runs = {first_run, static_cast<int32_t>(plan.runs.size())},
                        .cost = int64_t{queries.size()} * any.size()});
}

}  // namespace

Range TilesCovering(Range keys, int32_t tile_keys) {
  if (keys.empty()) return {};
  return {keys.begin / tile_keys, CeilDiv(keys.end, tile_keys)};
}

Plan MakePlan(const PlanKey& key) {
  Plan plan;
  for (int32_t sequence = 0; sequence < std::ssize(key.query_lengths); ++sequence) {
    const int32_t length = key.query_lengths[sequence];
    for (int32_t begin = 0; begin < length; begin += key.tile.queries) {
      AddTile(key, sequence, {begin, std::min(length, begin + key.tile.queries)}, plan);
    }
  }
  std::stable_sort(plan.tiles.begin(), plan.tiles.end(),
                   [](const QueryTile& a, const QueryTile& b) { return a.cost > b.cost; });
  return plan;
}

}  // namespace sardine
