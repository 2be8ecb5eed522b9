// From a caller's Mask to the key of its plan.
#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/attention/problem.h"
#include "kernels/base/integers.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

absl::Status ReadBand(const Mask& mask, PlanKey& key) {
  const bool causal = mask.causal != Causal::kNone;
  for (const auto& [name, value] :
       {std::pair("left", mask.left.value_or(0)), std::pair("right", mask.right.value_or(0)),
        std::pair("chunk", mask.chunk), std::pair("sink_tokens", mask.sink_tokens)}) {
    if (value < 0) return Invalid("mask.", name, " is ", value, "; for none, leave it unset");
  }
  if (causal && mask.right.value_or(0) != 0) {
    return Invalid("mask.right is ", *mask.right, ", and a causal mask has none");
  }
  if (mask.window > 0 && (!causal || mask.left)) {
    return Invalid("mask.window is for a causal mask, in place of mask.left");
  }
  key.mask = {mask.window > 0 ? mask.window - 1 : mask.left.value_or(Band::kUnbounded),
              causal ? 0 : mask.right.value_or(Band::kUnbounded)};
  key.pattern.chunk = mask.chunk;
  key.pattern.sink_tokens = key.mask.left == Band::kUnbounded ? 0 : mask.sink_tokens;
  return absl::OkStatus();
}

absl::Status ReadOffsets(const Mask& mask, PlanKey& key) {
  const size_t count = key.query_lengths.size();
  if (mask.offsets.empty()) {
    if (mask.causal == Causal::kOffsets && count > 0) return Invalid("mask.offsets is missing");
    if (mask.causal == Causal::kTopLeft) key.offsets.assign(count, 0);
    for (size_t b = 0; mask.causal == Causal::kDontCare && b < count; ++b) {
      if (key.query_lengths[b] == key.key_lengths[b]) continue;
      return Invalid("mask.causal is don't-care, and sequence ", b, " has ", key.query_lengths[b],
                     " queries and ", key.key_lengths[b], " keys; choose an alignment");
    }
    return absl::OkStatus();
  }
  if (mask.causal != Causal::kOffsets && mask.causal != Causal::kNone) {
    return Invalid("mask.offsets is set, and mask.causal gives an alignment of its own");
  }
  if (mask.offsets.size() != 1 && mask.offsets.size() != count) {
    return Invalid("mask.offsets has ", mask.offsets.size(), " entries for ", count, " sequences");
  }
  for (const int32_t offset : mask.offsets) {
    if (offset >= -kMaxLength && offset <= kMaxLength) continue;
    return Invalid("mask.offsets holds ", offset, ", which overflows: the limit either way is ",
                   kMaxLength);
  }
  key.offsets = mask.offsets;
  key.offsets.resize(count, mask.offsets.front());
  return absl::OkStatus();
}

// A bit for each of up to 64 bytes, set unless the byte is 0.
uint64_t PackBits(const std::byte* bytes, int64_t count) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kLow7 = 0x7F7F7F7F7F7F7F7F;
  std::array<uint64_t, 8> words = {};
  std::memcpy(words.data(), bytes, std::min<int64_t>(count, 64));
  uint64_t bits = 0;
  for (int i = 0; i < 8; ++i) {
    const uint64_t high_bits = (((words[i] & kLow7) + kLow7) | words[i]) & ~kLow7;
    bits |= (high_bits * 0x0002040810204081 >> 56) << 8 * i;  // The product lines them up.
  }
  return bits;
}

absl::Status ReadDense(const Tensor& dense, Problem& problem) {
  RETURN_IF_ERROR(CheckType("mask.dense", dense.dtype, std::array{DType::kBool}));
  RETURN_IF_ERROR(CheckHostTensor("mask.dense", dense));
  RETURN_IF_ERROR(ScoreStrides("mask.dense", dense.shape, problem).status());
  std::array<int32_t, 4> shape = {1, 1, 1, 1};
  std::copy_backward(dense.shape.begin(), dense.shape.end(), shape.end());
  const int32_t keys = shape[3];
  DenseBits& bits = problem.key.pattern.dense;
  bits = {{shape[0], shape[1], shape[2]}, CeilDiv(keys, 64), keys == 1};
  for (size_t row = 0; row < dense.data.size(); row += keys) {
    for (int32_t key = 0; key < keys; key += 64) {
      bits.words.push_back(PackBits(&dense.data[row + key], keys - key));
    }
  }
  problem.key.pattern.heads = shape[1];
  return absl::OkStatus();
}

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
  const int32_t columns = std::max(TilesCovering({0, keys}, lists.tile_keys).end, lists.shape[3]);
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

absl::StatusOr<NeighborhoodAxis> ReadAxis(NeighborhoodAxis axis, size_t index) {
  const std::string name = Cat("mask.neighborhood[", index, "]");
  if (axis.extent < 1) return Invalid(name, ".extent must be above 0, not ", axis.extent);
  if (axis.extent == 1) return NeighborhoodAxis{.kernel = 1, .extent = 1};
  if (axis.kernel == -1) axis.kernel = axis.extent;
  if (axis.dilation < 1) return Invalid(name, ".dilation must be above 0, not ", axis.dilation);
  if (axis.kernel < 2 || axis.kernel > axis.extent / axis.dilation) {
    return Invalid(name, ".kernel is ", axis.kernel, ", and must be at least 2 and, times the ",
                   "dilation of ", axis.dilation, ", at most the extent of ", axis.extent);
  }
  if (axis.stride < 1 || axis.stride > axis.kernel) {
    return Invalid(name, ".stride must be from 1 to the kernel's ", axis.kernel, ", not ",
                   axis.stride);
  }
  return axis;
}

absl::Status CheckNeighborhoodIsAlone(const Mask& mask, const Problem& problem) {
  if (mask.causal != Causal::kNone || !mask.offsets.empty() || mask.left || mask.right ||
      mask.window > 0 || mask.chunk != 0 || mask.sink_tokens != 0 || !mask.dense.absent() ||
      mask.tiles) {
    return Invalid("mask.neighborhood goes with no other rule; each axis has its own causal flag");
  }
  const Shape& q = problem.inputs->q.shape;
  const Shape& k = problem.inputs->k.shape;
  if (q.size() > 4 && k.size() > 4 && !std::equal(q.begin(), q.end() - 2, k.begin(), k.end() - 2)) {
    return Invalid("k has the shape ", ShapeText(k), ", and mask.neighborhood needs the grid of q ",
                   ShapeText(q));
  }
  return absl::OkStatus();
}

absl::Status ReadNeighborhood(const Mask& mask, Problem& problem) {
  RETURN_IF_ERROR(CheckNeighborhoodIsAlone(mask, problem));
  const Shape& q = problem.inputs->q.shape;
  const Shape grid(q.begin() + (q.size() == 3 ? 0 : 1), q.end() - 2);
  std::vector<NeighborhoodAxis> axes = mask.neighborhood;
  if (axes.size() == 1 && axes[0].extent == 0) axes.resize(grid.size(), mask.neighborhood[0]);
  if (axes.size() > 3)
    return Invalid("mask.neighborhood has ", axes.size(), " axes, and the limit is 3");
  Shape extents;
  for (size_t a = 0; a < axes.size(); ++a) {
    if (axes[a].extent == 0 && axes.size() == grid.size()) axes[a].extent = grid[a];
    ASSIGN_OR_RETURN(axes[a], ReadAxis(axes[a], a));
    extents.push_back(axes[a].extent);
  }
  RETURN_IF_ERROR(CheckShape("mask.neighborhood", extents));
  if (grid.size() > 1 && grid != extents) {
    return Invalid("mask.neighborhood has the extents ", ShapeText(extents), ", and q has ",
                   ShapeText(grid));
  }
  const int64_t tokens = ElementsOf(extents);
  for (const SequenceRows& sequence : problem.placement.sequences) {
    if (sequence.queries == tokens && sequence.keys == tokens) continue;
    return Invalid("mask.neighborhood has a grid of ", ShapeText(extents), ", and a sequence has ",
                   sequence.queries, " queries and ", sequence.keys, " keys");
  }
  if (problem.placement.sequences.empty()) return absl::OkStatus();
  axes.insert(axes.begin(), 3 - axes.size(), {.kernel = 1, .extent = 1});
  problem.key.pattern.axes = std::move(axes);
  problem.key.query_lengths = problem.key.key_lengths = {static_cast<int32_t>(tokens)};
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadMask(const Mask& mask, Problem& problem) {
  if (!mask.neighborhood.empty()) return ReadNeighborhood(mask, problem);
  PlanKey& key = problem.key;
  key.query_lengths.reserve(problem.placement.count());
  key.key_lengths.reserve(problem.placement.count());
  for (const SequenceRows& sequence : problem.placement.sequences) {
    key.query_lengths.push_back(sequence.queries);
    key.key_lengths.push_back(sequence.keys);
  }
  RETURN_IF_ERROR(ReadBand(mask, key));
  RETURN_IF_ERROR(ReadOffsets(mask, key));
  if (!mask.dense.absent()) RETURN_IF_ERROR(ReadDense(mask.dense, problem));
  return mask.tiles ? ReadTiles(*mask.tiles, problem) : absl::OkStatus();
}

}  // namespace sardine
