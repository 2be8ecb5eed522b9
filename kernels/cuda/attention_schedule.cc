#include "kernels/cuda/attention_schedule.h"

#include <algorithm>
#include <string_view>

namespace sardine::kernels::gpu {
namespace {

void SortDearestFirst(std::vector<AttentionWork>& works) {
  std::sort(works.begin(), works.end(), [](const AttentionWork& a, const AttentionWork& b) {
    return a.tiles.size() > b.tiles.size();
  });
}

AttentionWork WithTiles(AttentionWork work, Band mask, int32_t tile_keys) {
  const Range by_all = {mask.Visible(work.position + work.queries - 1, work.key_length).begin,
                        mask.Visible(work.position, work.key_length).end};
  work.tiles = plan::TilesCovering(work.Seen(mask), tile_keys);
  work.full = {CeilDiv(by_all.begin, tile_keys), by_all.end / tile_keys};
  return work;
}

// Cuts decode works into their splits, and joins those that read the same pages.
class Spreader {
 public:
  Spreader(std::span<const int32_t> pages, int32_t tile_keys, int32_t most_queries,
           AttentionSchedule& schedule)
      : pages_(pages),
        split_tiles_(kSplitKeys / tile_keys),
        most_queries_(most_queries),
        schedule_(schedule) {}

  void Run(int64_t slots) {
    SortDearestFirst(schedule_.decodes);
    std::vector<AttentionWork> spreading;
    for (const AttentionWork& whole : std::exchange(schedule_.decodes, {})) {
      const int64_t splits = plan::TilesCovering(whole.tiles, split_tiles_).size();
      const bool spreads = splits > 1 && splits * whole.queries <= slots;
      if (spreads) slots -= splits * whole.queries;
      (spreads ? spreading : schedule_.decodes).push_back(whole);
    }
    // In this order, those that share any prefix are neighbours.
    std::sort(spreading.begin(), spreading.end(),
              [this](const auto& a, const auto& b) { return Joinable(a) < Joinable(b); });
    for (const AttentionWork& whole : spreading) Spread(whole);
    SortDearestFirst(schedule_.decodes);
  }

 private:
  static constexpr size_t kBytes = kSplitKeys / kPageTokens * sizeof(int32_t);  // Of a split.

  // As bytes, which compare quickly.
  std::string_view PageTable(const AttentionWork& work) const {
    return {reinterpret_cast<const char*>(&pages_[work.first_page]),
            CeilDiv(work.key_length, kPageTokens) * sizeof(int32_t)};
  }

  // From the first split that it sees whole. The entries before a window mean nothing.
  std::string_view Joinable(const AttentionWork& work) const {
    const std::string_view table = PageTable(work);
    return table.substr(std::min(table.size(), CeilDiv(work.full.begin, split_tiles_) * kBytes));
  }

  void Spread(AttentionWork whole) {
    const Range splits = plan::TilesCovering(whole.tiles, split_tiles_);
    whole.spread = static_cast<int32_t>(schedule_.spread.size());
    for (int32_t query = 0; query < whole.queries; ++query, slot_ += splits.size()) {
      schedule_.spread.push_back({whole.row + query, splits.begin, {slot_, slot_ + splits.size()}});
    }
    latest_.resize(std::max<size_t>(latest_.size(), splits.end), -1);
    for (int32_t split = splits.begin; split < splits.end; ++split) {
      AttentionWork part = whole;
      part.tiles = whole.tiles.Intersect({split * split_tiles_, (split + 1) * split_tiles_});
      if (latest_[split] >= 0 && CanJoin(schedule_.decodes[latest_[split]], part, split)) {
        schedule_.decodes[latest_[split]].queries += part.queries;
      } else {
        latest_[split] = static_cast<int32_t>(schedule_.decodes.size());
        schedule_.decodes.push_back(part);
      }
    }
  }

  // Rows that see all of a split need no mask there, and so no positions of their own.
  bool CanJoin(const AttentionWork& first, const AttentionWork& next, int32_t split) const {
    const auto sees_all = [this](const AttentionWork& work) {
      return work.tiles.Intersect(work.full).size() == split_tiles_;
    };
    return first.spread + first.queries == next.spread &&
           first.queries + next.queries <= most_queries_ && sees_all(first) && sees_all(next) &&
           PageTable(first).substr(split * kBytes, kBytes) ==
               PageTable(next).substr(split * kBytes, kBytes);
  }

  const std::span<const int32_t> pages_;
  const int32_t split_tiles_;
  const int32_t most_queries_;
  AttentionSchedule& schedule_;
  int32_t slot_ = 0;
  std::vector<int32_t> latest_;  // For each split, the last of the decodes that has it, or -1.
};

}  // namespace

bool IsPlanned(const Batch& batch, int sequence) {
  const int queries = batch.QueryLength(sequence);
  return queries > (queries == batch.key_lengths[sequence] ? 1 : kShortChunk);
}

AttentionSchedule ScheduleAttention(const Batch& batch, const AttentionSpec& spec, int64_t slots,
                                    bool open) {
  const Band mask = open ? Band{spec.mask.left, Band::kUnbounded} : spec.mask;
  const int dim = KernelDim(spec.head_dim, spec.latent);
  const int32_t group = HeadsPerBlock(spec.heads / spec.kv_heads, dim);
  const int32_t tile_keys = KeyTileOf(dim);
  const int32_t decode_queries = DecodeRowsOf(dim) / group;
  AttentionSchedule schedule = {.key = {.mask = mask,
                                        .tile = {PrefillRowsOf(dim) / group, tile_keys},
                                        .device = Device::kCuda}};
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    if ((spec.opens && batch.IsOpen(sequence)) != open) continue;
    const AttentionWork work = {
        .row = batch.cu_seqlens[sequence],
        .position = batch.key_lengths[sequence] - batch.QueryLength(sequence),
        .queries = batch.QueryLength(sequence),
        .key_length = batch.key_lengths[sequence],
        .first_page = batch.tables[spec.table].origins[sequence]};
    if (IsPlanned(batch, sequence)) {
      schedule.planned.push_back(work);
      schedule.key.query_lengths.push_back(work.queries);
      schedule.key.key_lengths.push_back(work.key_length);
      continue;
    }
    for (int32_t first = 0; first < work.queries; first += decode_queries) {
      const Range own = {first, std::min(first + decode_queries, work.queries)};
      schedule.decodes.push_back(WithTiles(work.Part(own), mask, tile_keys));
    }
  }
  Spreader(batch.tables[spec.table].pages, tile_keys, decode_queries, schedule).Run(slots);
  for (const AttentionWork& work : schedule.decodes) {
    schedule.decode_rows = std::max(schedule.decode_rows, RoundUp(work.queries * group, 16));
  }
  return schedule;
}

}  // namespace sardine::kernels::gpu
