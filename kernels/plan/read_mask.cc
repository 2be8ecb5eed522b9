// From a caller's Mask to the key of its plan.
#include <algorithm>
#include <bit>
#include <cstring>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/plan/problem.h"

namespace sardine::kernels::plan {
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
  DenseBits& bits = problem.key.pattern.dense = {{shape[0], shape[1], shape[2]}, shape[3]};
  const int64_t size = std::ssize(dense.data);
  bits.words.resize(CeilDiv(size, 64) + 1);
  for (int64_t i = 0; i < size; i += 64) bits.words[i / 64] = PackBits(&dense.data[i], size - i);
  problem.key.pattern.heads = shape[1];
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
  return mask.tiles ? ReadTileLists(*mask.tiles, problem) : absl::OkStatus();
}

}  // namespace sardine::kernels::plan
