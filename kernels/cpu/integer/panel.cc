#include "kernels/cpu/integer/panel.h"

#include <bit>
#include <cstring>

namespace sardine::kernels::cpu {
namespace {

// Where a column's numbers lie, in bytes.
struct ColumnPlaces {
  ColumnPlaces(const PanelShape& shape, int column)
      : int4(shape.quantization == Quantization::kInt4),
        lane(column % shape.lanes),
        vector_bytes(4 * shape.lanes),
        steps(column / shape.lanes * shape.StepsBytes() + 4 * lane),
        scale(2 * shape.StepsBytes() + 4 * lane + column / shape.lanes * 2) {}

  // Of a step's word, from the start of its group in the panel.
  int64_t Word(int step) const { return steps + (int4 ? step / 2 : step) * vector_bytes; }
  // Of the same four weights, from the start of their group in the row.
  int Values(int step) const { return 4 * (lane + RotationOf(step)) & (kQuantizedGroup - 1); }

  bool int4;
  int lane;
  int64_t vector_bytes;
  int64_t steps;
  int64_t scale;
};

uint32_t WordAt(const void* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

}  // namespace

void PackColumn(const PanelShape& shape, const int8_t* values, const float* scales, int column,
                std::byte* panel) {
  const ColumnPlaces places(shape, column);
  const int64_t group_bytes = shape.GroupBytes();
  for (int group = 0; group < shape.groups; ++group) {
    for (int step = 0; step < kGroupSteps; step += 2) {
      uint32_t even = WordAt(values + places.Values(step));
      uint32_t odd = WordAt(values + places.Values(step + 1));
      // Flipping a two's complement number's top bit adds half of its range.
      if (places.int4) {
        even = ((even & 0x0F0F0F0F) | (odd & 0x0F0F0F0F) << 4) ^ 0x88888888;
      } else {
        even ^= 0x80808080;
        odd ^= 0x80808080;
        std::memcpy(panel + places.Word(step + 1), &odd, sizeof(odd));
      }
      std::memcpy(panel + places.Word(step), &even, sizeof(even));
    }
    const auto scale = static_cast<uint16_t>(std::bit_cast<uint32_t>(scales[group]) >> 16);
    std::memcpy(panel + places.scale, &scale, sizeof(scale));
    values += kQuantizedGroup;
    panel += group_bytes;
  }
}

float UnpackGroup(const PanelShape& shape, const std::byte* panel, int column, int group,
                  int8_t* values) {
  const ColumnPlaces places(shape, column);
  panel += group * shape.GroupBytes();
  for (int step = 0; step < kGroupSteps; ++step) {
    uint32_t word = WordAt(panel + places.Word(step));
    // The addition turns the nibbles' zero into that of bytes.
    if (places.int4) word = (word >> step % 2 * 4 & 0x0F0F0F0F) + 0x78787878;
    word ^= 0x80808080;
    std::memcpy(values + places.Values(step), &word, sizeof(word));
  }
  uint16_t scale = 0;
  std::memcpy(&scale, panel + places.scale, sizeof(scale));
  return std::bit_cast<float>(uint32_t{scale} << 16);
}

}  // namespace sardine::kernels::cpu
