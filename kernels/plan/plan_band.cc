// Plans for a band, which take constant time a query tile, and for a band with further rules.
#include <algorithm>

#include "base/integers.h"
#include "kernels/plan/plan_builder.h"

namespace sardine::kernels::plan {
namespace {

// Starts each query tile in turn, and has `add_keys` fill it.
template <typename AddKeys>
void ForEachQueryTile(const PlanKey& key, PlanBuilder& builder, AddKeys add_keys) {
  for (int32_t sequence = 0; sequence < std::ssize(key.query_lengths); ++sequence) {
    const int32_t length = key.query_lengths[sequence];
    for (int32_t begin = 0; begin < length; begin += key.tile.queries) {
      for (int32_t head = 0; head < key.pattern.heads; ++head) {
        const Range queries = {begin, std::min(length, begin + key.tile.queries)};
        if (!builder.Spend(1)) return;
        builder.StartTile(sequence, head, queries);
        add_keys(sequence, head, queries);
      }
    }
  }
}

// What the rules that follow from a position leave visible. No end falls as the position rises.
struct Reach {
  Range sinks;
  Range band;
};

Reach ReachOf(const PlanKey& key, int32_t sequence, int32_t query) {
  const int32_t position = key.OffsetOf(sequence) + query;
  const int32_t length = key.key_lengths[sequence];
  const Range band = key.mask.Visible(position, length);
  const Range sinks = {0, std::min(key.pattern.sink_tokens, band.end)};
  const int32_t chunk = key.pattern.chunk;
  if (chunk == 0) return {sinks, band};
  const int32_t first = position - position % chunk;
  const auto end = static_cast<int32_t>(std::min<int64_t>(int64_t{first} + chunk, length));
  const Range own = position < 0 ? Range() : Range{first, end};
  return {sinks.Intersect(own), band.Intersect(own)};
}

class PatternTiles {
 public:
  PatternTiles(const PlanKey& key, PlanBuilder& builder)
      : key_(key), listed_(key.pattern.listed), builder_(builder) {}

  void operator()(int32_t sequence, int32_t head, Range queries) {
    sequence_ = sequence;
    head_ = head;
    builder_.Spend(queries.size());
    reaches_.clear();
    for (int32_t query = queries.begin; query < queries.end; ++query) {
      reaches_.push_back(ReachOf(key_, sequence, query));
    }
    rows_.resize(queries.size());
    int32_t tile = 0;
    for (const Range tiles : Candidates(queries)) {
      for (tile = std::max(tile, tiles.begin); tile < tiles.end; ++tile) {
        if (!builder_.Spend(queries.size())) return;
        FillRows(queries, tile * key_.tile.keys);
        builder_.AddCells(tile, rows_);
      }
    }
  }

 private:
  // Of an entry of the lists, cut to the sequence.
  Range KeysOf(int32_t entry) const {
    const int64_t length = key_.key_lengths[sequence_];
    const int64_t begin = int64_t{entry / 2} * listed_.tile.keys;
    return {static_cast<int32_t>(std::min(begin, length)),
            static_cast<int32_t>(std::min(begin + listed_.tile.keys, length))};
  }

  // The entries of a tile row that touch `keys`.
  std::span<const int32_t> Listed(int32_t tile_row, Range keys) const {
    const std::span<const int32_t> row = listed_.Row(sequence_, head_, tile_row);
    const Range columns = TilesCovering(keys, listed_.tile.keys);
    return {std::lower_bound(row.begin(), row.end(), 2 * int64_t{columns.begin}),
            std::lower_bound(row.begin(), row.end(), 2 * int64_t{columns.end})};
  }

  // Key tiles that may hold a visible cell, by rising start. They may overlap.
  const std::vector<Range>& Candidates(Range queries) {
    candidates_.clear();
    const Reach first = reaches_.front();
    const Reach last = reaches_.back();
    for (const Range keys :
         {Range{first.sinks.begin, last.sinks.end}, Range{first.band.begin, last.band.end}}) {
      if (listed_.starts.empty()) {
        candidates_.push_back(TilesCovering(keys, key_.tile.keys));
        continue;
      }
      const Range tile_rows = TilesCovering(queries, listed_.tile.queries);
      for (int32_t tile_row = tile_rows.begin; tile_row < tile_rows.end; ++tile_row) {
        for (const int32_t entry : Listed(tile_row, keys)) {
          candidates_.push_back(TilesCovering(KeysOf(entry).Intersect(keys), key_.tile.keys));
        }
      }
    }
    builder_.Spend(4 * std::ssize(candidates_));  // Sorting one takes a few steps' time.
    std::sort(candidates_.begin(), candidates_.end(),
              [](Range a, Range b) { return a.begin < b.begin; });
    return candidates_;
  }

  void FillRows(Range queries, int32_t first_key) {
    const Range keys = {first_key, first_key + key_.tile.keys};
    uint64_t partial = ~uint64_t{0};
    uint64_t full = 0;
    for (int32_t row = 0, query = queries.begin; query < queries.end; ++row, ++query) {
      if (!listed_.starts.empty() && (row == 0 || query % listed_.tile.queries == 0)) {
        partial = full = 0;
        for (const int32_t entry : Listed(query / listed_.tile.queries, keys)) {
          (entry % 2 == 0 ? partial : full) |= BitsOf(KeysOf(entry).From(first_key));
        }
      }
      const uint64_t reach = BitsOf(reaches_[row].sinks.Intersect(keys).From(first_key)) |
                             BitsOf(reaches_[row].band.Intersect(keys).From(first_key));
      const uint64_t dense = key_.pattern.dense.At(sequence_, head_, query, first_key);
      rows_[row] = reach & (full | (partial & dense));
    }
  }

  const PlanKey& key_;
  const ListedTiles& listed_;
  PlanBuilder& builder_;
  int32_t sequence_ = 0;
  int32_t head_ = 0;
  std::vector<Reach> reaches_;
  std::vector<Range> candidates_;
  std::vector<uint64_t> rows_;
};

}  // namespace

void PlanBand(const PlanKey& key, PlanBuilder& builder) {
  ForEachQueryTile(key, builder, [&](int32_t sequence, int32_t /*head*/, Range queries) {
    // A band only moves right, so the first and last queries bound what any sees and what all see.
    const Range first = ReachOf(key, sequence, queries.begin).band;
    const Range last = ReachOf(key, sequence, queries.end - 1).band;
    const Range any = TilesCovering({first.begin, last.end}, key.tile.keys);
    Range full = {CeilDiv(last.begin, key.tile.keys), first.end / key.tile.keys};
    if (full.empty()) full = {any.end, any.end};
    builder.AddRun({any.begin, full.begin}, false);
    builder.AddRun(full, true);
    builder.AddRun({full.end, any.end}, false);
  });
}

void PlanPattern(const PlanKey& key, PlanBuilder& builder) {
  ForEachQueryTile(key, builder, PatternTiles(key, builder));
}

}  // namespace sardine::kernels::plan
