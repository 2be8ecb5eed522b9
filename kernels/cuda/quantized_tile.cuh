// Quantized weights on their way to the tensor cores.
#pragma once

#include <algorithm>

#include "kernels/cuda/matmul.h"
#include "kernels/cuda/widen_codes.cuh"

namespace sardine::kernels::gpu {

// Of two neighbouring rows.
__device__ __forceinline__ float2 LoadFactorPair(DType dtype, std::byte* at) {
  return dtype == DType::kF32 ? Load(As<float2>(at)) : Unpack(dtype, Load(As<uint32_t>(at)));
}

// The groups and spans of [Rows][Depth] weights in shared memory.
template <int Rows, int Depth>
struct QuantizedTile {
  static constexpr int kBands = Rows / kBandRows;
  static constexpr int kGroups = Depth / kQuantizedGroup;
  static constexpr BandShape kWidest = {
      {.block = kHalfGroup, .scale_type = DType::kF32, .offsets = Offsets::kZeroPoint}};
  // The most that any coding takes.
  static constexpr int kBytes = kBands * StagedBand::Of(kWidest, kGroups).Bytes();

  std::byte* data;

  // Copies the inputs from `k` of the bands from `first`. What lies beyond becomes zeros.
  template <int BlockThreads>
  __device__ __forceinline__ void Fetch(const MatmulArgs& args, int first, int end, int k) const {
    constexpr int kThreadsToABand = BlockThreads / kBands;
    const BandShape& shape = args.bands;
    const StagedBand& staged = args.staged;
    const auto band = static_cast<int>(threadIdx.x / kThreadsToABand);
    const auto own = static_cast<int>(threadIdx.x % kThreadsToABand * 16);
    const std::byte* source = args.weights.data + (first + band) * shape.Bytes() + own;
    const auto copy = [&](int to, int64_t from, int left, int room) {
      if (first + band >= end) left = 0;
      SARDINE_KEEP_LOOP
      for (int at = 0; at + own < room; at += kThreadsToABand * 16) {
        CopyAsync(data + band * staged.Bytes() + to + own + at, source + from + at,
                  at + own < left);
      }
    };
    const int group = k / kQuantizedGroup;
    const int groups = std::min(shape.groups - group, int{kGroups});
    copy(0, shape.GroupAt(group), groups * shape.GroupBytes(), staged.groups_bytes);
    const int span = group / shape.coding.SpanGroups();
    copy(staged.groups_bytes, shape.SpanAt(span), (staged.all_spans - span) * shape.SpanBytes(),
         staged.spans_bytes);
  }

  // `group` and `span` count from the tile's first.
  __device__ __forceinline__ std::byte* Group(const MatmulArgs& args, int band, int group) const {
    return data + band * args.staged.Bytes() + group * args.bands.GroupBytes();
  }
  __device__ __forceinline__ std::byte* Span(const MatmulArgs& args, int band, int span) const {
    return data + band * args.staged.Bytes() + args.staged.groups_bytes +
           span * args.bands.SpanBytes();
  }
};

// Of the lane's two rows, in one half of a group.
struct LaneFactors {
  Factors rows[2];

  // `Plain` says that the coding has neither subscales nor minimums.
  template <bool Plain>
  __device__ __forceinline__ void Read(const BandShape& shape, std::byte* span, std::byte* group,
                                       int half) {
    const Coding& coding = shape.coding;
    const int row = Lane() / 4 * 2;
    const float2 scales = LoadFactorPair(coding.scale_type, span + shape.ScaleAt(row, half));
    rows[0].scale = scales.x;
    rows[1].scale = scales.y;
    if (Plain) return;
    float2 offsets = {};
    if (coding.offsets == Offsets::kMinimum) {
      offsets = LoadFactorPair(coding.scale_type, span + shape.OffsetAt(row, half));
    }
    const uint32_t subscales =
        coding.has_subscales() ? Load(As<uint32_t>(group + shape.SubscalesAt(row))) : 0;
    rows[0] = FactorsOf(coding, scales.x, offsets.x, subscales & 0xFFFF, half);
    rows[1] = FactorsOf(coding, scales.y, offsets.y, subscales >> 16, half);
  }
};

// The difference is an integer of at most 255, and so exact.
template <DType Type>
__device__ __forceinline__ void SubtractZeroPoints(const BandShape& shape, std::byte* span,
                                                   LanePairs& levels) {
  SARDINE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const float2 zeros =
        LoadFactorPair(shape.coding.scale_type, span + shape.OffsetAt(Lane() / 4 * 2, half));
    const uint32_t minus[2] = {Pack<Type>(-zeros.x, -zeros.x), Pack<Type>(-zeros.y, -zeros.y)};
    SARDINE_UNROLL
    for (int i = 4 * half; i < 4 * half + 4; ++i) {
      levels.pairs[i] = AddPairs<Type>(levels.pairs[i], minus[i % 2]);
    }
  }
}

// One weight, from global memory, as DecodeRow gives it.
__device__ __forceinline__ float LoadQuantized(std::byte* weights, const BandShape& shape, int row,
                                               int input) {
  const Coding& coding = shape.coding;
  std::byte* band = weights + row / kBandRows * shape.Bytes();
  std::byte* group = band + shape.GroupAt(input / kQuantizedGroup);
  std::byte* span = band + shape.SpanAt(input / kQuantizedGroup / coding.SpanGroups());
  row %= kBandRows;
  input %= kQuantizedGroup;
  uint32_t code = 0;
  SARDINE_UNROLL
  for (int width = 8; width > 0; width /= 2) {
    if ((coding.bits & width) == 0) continue;
    const CodePlace place = PlaceOf(width, coding.is_table(), row, input);
    const uint32_t bits = Load(As<uint16_t>(group + PlaneAt(coding.bits, width)) + place.half_word);
    code |= (bits >> place.shift & ((1 << width) - 1)) << BitsBelowPlane(coding.bits, width);
  }
  auto level = static_cast<float>(static_cast<int>(code) - coding.zero);
  if (coding.levels == Levels::kE4M3) level = FromE4M3(code);
  if (coding.is_table())
    level = static_cast<float>(LookUp(WordsOf(coding.levels), code) & 0xFF) - 128;

  const int half = input / kHalfGroup;
  const auto factor = [&](int at) {
    return coding.scale_type == DType::kF32
               ? Load(As<float>(span + at))
               : Widen16(coding.scale_type, Load(As<uint16_t>(span + at)));
  };
  const float offset = coding.has_offsets() ? factor(shape.OffsetAt(row, half)) : 0;
  const uint32_t subscales =
      coding.has_subscales() ? Load(As<uint16_t>(group + shape.SubscalesAt(row))) : 0;
  const Factors factors =
      FactorsOf(coding, factor(shape.ScaleAt(row, half)), offset, subscales, half);
  if (coding.offsets == Offsets::kZeroPoint) level -= offset;
  return level * factors.scale - factors.minimum;
}

}  // namespace sardine::kernels::gpu
