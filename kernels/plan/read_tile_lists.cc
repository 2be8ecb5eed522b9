// From the lists of a flex attention BlockMask to those of a plan's key.
#include <algorithm>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/plan/problem.h"

namespace sardine::kernels::plan {
namespace {

// Adds one list of one tile row to `entries`.
absl::Status ReadList(const TileLists& lists, bool full, int64_t row, int32_t columns,
                      std::vector<int32_t>& entries) {
  const std::vector<int32_t>& counts = full ? lists.full_kv_num_blocks : lists.kv_num_blocks;
  const std::vector<int32_t>& indices = full ? lists.full_kv_indices : lists.kv_indices;
  const char* name = full ? "mask.tiles.full_kv" : "mask.tiles.kv";
  if (counts.empty()) return absl::OkStatus();
  if (counts[row] < 0 || counts[row] > lists.shape[3]) {
    return Invalid(name, "_num_blocks[", row, "] must be from 0 to ", lists.shape[3], ", not ",
                   counts[row]);
  }
  for (const int32_t column : std::span(indices).subspan(row * lists.shape[3], counts[row])) {
    if (column < 0 || column >= columns) {
      return Invalid(name, "_indices holds ", column, ", and there are ", columns, " key tiles");
    }
    entries.push_back(2 * column + (full ? 1 : 0));
  }
  return absl::OkStatus();
}

absl::Status CheckListSizes(const TileLists& lists, const Problem& problem) {
  if (lists.tile_queries < 1 || lists.tile_keys < 1) {
    return Invalid("mask.tiles has tiles of ", lists.tile_queries, " by ", lists.tile_keys);
  }
  const Shape shape(lists.shape.begin(), lists.shape.end());
  RETURN_IF_ERROR(CheckShape("mask.tiles", shape));
  const int64_t tile_rows = CeilDiv<int64_t>(problem.placement.longest_queries, lists.tile_queries);
  RETURN_IF_ERROR(BroadcastStrides("mask.tiles", std::span(shape).first(2),
                                   {problem.placement.count(), problem.heads}, "[sequences, heads]")
                      .status());
  // Lists for a whole pack could otherwise pass for those of each of its sequences.
  if (!problem.inputs->layout.cu_seqlens_q.empty() && shape[0] != problem.placement.count()) {
    return Invalid(
        "mask.tiles counts from each sequence's start, so with cu_seqlens_q it needs lists for "
        "each of the ",
        problem.placement.count(), " sequences");
  }
  if (shape[2] != tile_rows) {
    return Invalid("mask.tiles has ", shape[2], " tile rows, and the queries need ", tile_rows);
  }
  const int64_t rows = ElementsOf(std::span(shape).first(3));
  const auto fit = [&](const std::vector<int32_t>& counts, const std::vector<int32_t>& indices) {
    return std::ssize(counts) == rows && std::ssize(indices) == rows * shape[3];
  };
  const bool no_full = lists.full_kv_num_blocks.empty() && lists.full_kv_indices.empty();
  if (fit(lists.kv_num_blocks, lists.kv_indices) && rows * shape[3] <= kMaxLength &&
      (no_full || fit(lists.full_kv_num_blocks, lists.full_kv_indices))) {
    return absl::OkStatus();
  }
  return Invalid("mask.tiles has the shape ", ShapeText(shape), ", so a list must have ", rows,
                 " counts and ", rows * shape[3], " indices");
}

absl::Status ReadTiles(const TileLists& lists, Problem& problem) {
  RETURN_IF_ERROR(CheckListSizes(lists, problem));
  const int32_t keys = std::max(problem.placement.longest_keys, problem.placement.key_slot);
  const int32_t columns = TilesCovering({0, keys}, lists.tile_keys).end;
  ListedTiles& listed = problem.key.pattern.listed;
  listed = {
      {lists.tile_queries, lists.tile_keys}, {lists.shape[0], lists.shape[1], lists.shape[2]}, {0}};
  std::vector<int32_t>& entries = listed.entries;
  for (int64_t row = 0; row < std::ssize(lists.kv_num_blocks); ++row) {
    RETURN_IF_ERROR(ReadList(lists, false, row, columns, entries));
    RETURN_IF_ERROR(ReadList(lists, true, row, columns, entries));
    const auto first = entries.begin() + listed.starts.back();
    std::sort(first, entries.end());
    const auto twice = std::adjacent_find(first, entries.end(),
                                          [](int32_t a, int32_t b) { return a / 2 == b / 2; });
    if (twice != entries.end()) {
      return Invalid("mask.tiles lists tile ", *twice / 2, " twice in tile row ", row);
    }
    listed.starts.push_back(static_cast<int32_t>(entries.size()));
  }
  problem.key.pattern.heads = std::max(problem.key.pattern.heads, lists.shape[1]);
  return absl::OkStatus();
}

// A BlockMask's partial tiles mean nothing without its mask_mod. Those at an edge may be partial
// just for that, and without a full list none need be.
absl::Status CheckPartialTilesHaveARule(const TileLists& lists, const Problem& problem) {
  const MaskPattern& pattern = problem.key.pattern;
  if (lists.full_kv_num_blocks.empty() || !pattern.dense.words.empty() || pattern.chunk > 0 ||
      problem.key.mask != Band{Band::kUnbounded, Band::kUnbounded}) {
    return absl::OkStatus();
  }
  const ListedTiles& listed = pattern.listed;
  for (int32_t row = 0; row + 1 < std::ssize(listed.starts); ++row) {
    const SequenceRows& sequence =
        problem.placement.sequences[row / lists.shape[2] / lists.shape[1]];
    if (row % lists.shape[2] >= sequence.queries / lists.tile_queries) continue;
    for (int32_t i = listed.starts[row]; i < listed.starts[row + 1]; ++i) {
      const int32_t entry = listed.entries[i];
      if (entry % 2 == 1 || entry / 2 >= sequence.keys / lists.tile_keys) continue;
      return Invalid(
          "mask.tiles has partial tiles, and neither mask.dense nor another rule says what is "
          "visible in them");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTileLists(const TileLists& lists, Problem& problem) {
  if (problem.placement.sequences.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(ReadTiles(lists, problem));
  return CheckPartialTilesHaveARule(lists, problem);
}

}  // namespace sardine::kernels::plan
