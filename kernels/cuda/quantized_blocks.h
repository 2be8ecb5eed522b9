// How quantized weights lie in a GPU's memory. This header needs no CUDA.
//
// A matrix is cut into bands of 16 rows. A band has all its groups, end to end, and then the
// factors of all its spans, so a product copies a run of each as it is. A group has what each of
// the 32 lanes gives to two mma steps, plane by plane and lane by lane, and then any subscales, by
// row. A span has each of its blocks' scales and then offsets, by row. Rows past the matrix are
// zeros.
#pragma once

#include "kernels/coding.h"

namespace sardine::kernels::gpu {

inline constexpr int kBandRows = 16;

// Where a code's bits are, within one plane of a group.
struct CodePlace {
  int half_word = 0;  // Of 16 bits, from the start of the plane.
  int shift = 0;
};

// A lane has eight pairs of neighbouring inputs, in the order of mma's registers. The second of a
// pair lies 16 bits above the first, so one mask takes both. In a plane of single bits, which has
// only 16 for a lane, it lies 8 above. A table's codes are in the order of the bytes that they
// become.
constexpr CodePlace PlaceInLane(int width, bool table, int pair, int second) {
  if (table) return {pair / 2, (second * 2 + pair % 2) * 4};
  if (width == 1) return {0, second * 8 + pair};
  return {pair * width / 16 * 2 + second, pair * width % 16};
}

// Rows 2g and 2g + 1 are mma's rows g and g + 8, so that one lane gets both results.
constexpr CodePlace PlaceOf(int width, bool table, int row, int input) {
  const int lane = row / 2 * 4 + input % 8 / 2;
  const CodePlace own = PlaceInLane(width, table, input / 8 * 2 + row % 2, input % 2);
  return {lane * width + own.half_word, own.shift};
}

// From the start of a group, in bytes.
constexpr int PlaneAt(int bits, int width) {
  return BitsBelowPlane(bits, width) * kBandRows * kQuantizedGroup / 8;
}

// All places are in bytes.
struct BandShape {
  Coding coding;
  int32_t groups = 0;  // 0 for weights that are not quantized.

  constexpr int GroupBytes() const { return kBandRows * coding.GroupBytes(); }
  constexpr int SpanBytes() const { return kBandRows * coding.SpanBytes(); }
  constexpr int64_t Bytes() const { return kBandRows * coding.RowBytes(groups * kQuantizedGroup); }

  // From the start of a band.
  constexpr int64_t GroupAt(int group) const { return int64_t{group} * GroupBytes(); }
  constexpr int64_t SpanAt(int span) const { return GroupAt(groups) + int64_t{span} * SpanBytes(); }

  // From the start of a group.
  constexpr int SubscalesAt(int row) const { return kBandRows * coding.CodeBytes() + 2 * row; }

  // From the start of a span.
  constexpr int ScaleAt(int row, int half) const {
    return (coding.block == kHalfGroup ? half * kBandRows * coding.BlockBytes() : 0) +
           row * SizeOf(coding.scale_type);
  }
  constexpr int OffsetAt(int row, int half) const {
    return ScaleAt(row, half) + kBandRows * SizeOf(coding.scale_type);
  }

  bool operator==(const BandShape&) const = default;
};

// How so many groups of a band, and the spans that they touch, lie in shared memory.
struct StagedBand {
  int32_t groups_bytes = 0;  // The spans come after these.
  int32_t spans_bytes = 0;
  int32_t all_spans = 0;  // Of the whole band.

  static constexpr StagedBand Of(const BandShape& shape, int groups) {
    constexpr int kBanksBytes = 128;
    return {RoundUp(groups * shape.GroupBytes(), kBanksBytes),
            RoundUp((1 + shape.coding.Spans(groups - 1)) * shape.SpanBytes(), kBanksBytes),
            shape.coding.Spans(shape.groups)};
  }

  constexpr int Bytes() const { return groups_bytes + spans_bytes; }
  bool operator==(const StagedBand&) const = default;
};

}  // namespace sardine::kernels::gpu
