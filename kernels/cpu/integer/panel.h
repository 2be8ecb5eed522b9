// The layout of quantized weights. A panel is two vectors wide, and a 32-bit lane is one column.
// It holds the spans of inputs in order. A span starts with each of its blocks' scales and then
// offsets, by column. Each of its groups follows: the first vector's codes, the second's, and any
// subscales, by column.
//
// A vector's codes are eight steps. In a step each lane has the codes of the same four neighbouring
// inputs, a byte apart. Codes of fewer than 8 bits are in planes, where a byte holds several steps,
// the earliest at its low end.
//
// FP8 codes are not multiplied as integers. A group of them is [input][column].
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/coding.h"

namespace sardine::kernels::cpu {

inline constexpr int kGroupSteps = kQuantizedGroup / 4;
inline constexpr int kHalfSteps = kGroupSteps / 2;

// The integer kernels multiply by unsigned bytes, which are the levels plus this.
constexpr int BiasOf(const Coding& coding) {
  if (coding.levels == Levels::kLinear) return coding.zero;
  return coding.levels == Levels::kE2M1 ? 12 : 128;
}

// Whether those bytes may be above 63. Then their bias is 128.
constexpr bool IsWide(const Coding& coding) { return BiasOf(coding) == 128; }

struct PanelShape {
  Coding coding;
  int lanes = 0;
  int groups = 0;

  constexpr int64_t width() const { return 2 * lanes; }
  constexpr int64_t SpanStartBytes() const { return width() * coding.SpanBytes(); }
  constexpr int64_t GroupBytes() const { return width() * coding.GroupBytes(); }
  constexpr int64_t Bytes() const { return width() * coding.RowBytes(groups * kQuantizedGroup); }

  // From the start of the panel: where a group's span starts, and where the group does.
  constexpr int64_t SpanAt(int group) const {
    const int64_t span = group / coding.SpanGroups();
    return span * (SpanStartBytes() + coding.SpanGroups() * GroupBytes());
  }
  constexpr int64_t GroupAt(int group) const {
    return (group / coding.SpanGroups() + 1) * SpanStartBytes() + group * GroupBytes();
  }

  // From the start of a span: the scale of a column, in a half of one of its groups, and its
  // offset.
  constexpr int64_t ScaleAt(int column, int half) const {
    return half % coding.SpanBlocks() * width() * coding.BlockBytes() +
           column * SizeOf(coding.scale_type);
  }
  constexpr int64_t OffsetAt(int column, int half) const {
    return ScaleAt(column, half) + width() * SizeOf(coding.scale_type);
  }

  // From the start of a group.
  constexpr int64_t CodesAt(int vector) const { return vector * lanes * coding.CodeBytes(); }
  constexpr int64_t SubscalesAt(int column) const { return CodesAt(2) + 2 * column; }
};

// Stores a row as `column`, of 2 * lanes.
void PackColumn(const PanelShape& shape, const CodedRow& row, int column, std::byte* panel);

// Gives it back.
void UnpackColumn(const PanelShape& shape, const std::byte* panel, int column, const CodedRow& row);

}  // namespace sardine::kernels::cpu
