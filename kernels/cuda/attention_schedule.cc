#include "kernels/cuda/attention_schedule.h"

#include <algorithm>

namespace sardine::gpu {
namespace {

void SortDearestFirst(std::vector<AttentionWork>& works) {
  std::sort(works.begin(), works.end(), [](const AttentionWork& a, const AttentionWork& b) {
    return a.tiles.size() > b.tiles.size();
  });
}

void Spread(int32_t split_tiles, int64_t slots, AttentionSchedule& schedule) {
  SortDearestFirst(schedule.decodes);
  int32_t slot = 0;
  for (const AttentionWork& whole : std::exchange(schedule.decodes, {})) {
    const Range splits = TilesCovering(whole.tiles, split_tiles);
    if (splits.size() <= 1 || slot + splits.size() > slots) {
      schedule.decodes.push_back(whole);
      continue;
    }
    schedule.spread.push_back({whole.row, {slot, slot + splits.size()}});
    for (int32_t split = splits.begin; split < splits.end; ++split) {
      AttentionWork& part = schedule.decodes.emplace_back(whole);
      part.tiles = whole.tiles.Intersect({split * split_tiles, (split + 1) * split_tiles});
      part.slot = slot++;
    }
  }
  SortDearestFirst(schedule.decodes);
}

}  // namespace

AttentionSchedule ScheduleAttention(const Batch& batch, const AttentionSpec& spec, int64_t slots) {
  const int32_t tile_keys = KeyTileOf(spec.head_dim);
  const int32_t tile_queries = PrefillRowsOf(spec.head_dim) / (spec.heads / spec.kv_heads);
  AttentionSchedule schedule = {
      .key = {.mask = spec.mask, .tile = {tile_queries, tile_keys}, .device = Device::kCuda}};
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    AttentionWork work = {.row = batch.cu_seqlens[sequence],
                          .position = batch.key_lengths[sequence] - batch.QueryLength(sequence),
                          .queries = batch.QueryLength(sequence),
                          .key_length = batch.key_lengths[sequence],
                          .first_page = batch.cu_pages[sequence]};
    if (work.queries == 1) {
      const Range keys = spec.mask.Visible(work.position, work.key_length);
      work.tiles = TilesCovering(keys, tile_keys);
      work.full = {CeilDiv(keys.begin, tile_keys), keys.end / tile_keys};
      schedule.decodes.push_back(work);
    } else if (work.queries > 1) {
      schedule.planned.push_back(work);
      schedule.key.query_lengths.push_back(work.queries);
      schedule.key.key_lengths.push_back(work.key_length);
    }
  }
  Spread(kSplitKeys / tile_keys, slots, schedule);
  return schedule;
}

}  // namespace sardine::gpu
