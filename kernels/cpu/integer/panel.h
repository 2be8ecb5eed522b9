// The layout of quantized weights. A panel is two vectors wide, and a 32-bit lane is one column.
// For each group of inputs it holds the first vector's steps, the second's, and a vector of scales,
// whose words have the first vector's bf16 below the second's.
//
// In a step, each lane has four neighbouring weights, as unsigned numbers. The lanes do not all
// take the same four inputs: lane j takes the (j + rotation)-th four, modulo eight. So a step
// multiplies by the group's inputs as they lie in memory, and needs no broadcast. In int4 a byte
// holds two steps, the earlier in its low half.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/quantize.h"

namespace sardine::kernels::cpu {

inline constexpr int kGroupSteps = kQuantizedGroup / 4;

// Steps 2i and 2i + 1 between them multiply whole sets of inputs (see InputScale).
constexpr int RotationOf(int step) { return step / 2 + step % 2 * 4; }

// What a weight of 0 is stored as.
constexpr int ZeroOf(Quantization quantization) {
  return quantization == Quantization::kInt4 ? 8 : 128;
}

struct PanelShape {
  Quantization quantization = Quantization::kInt8;
  int lanes = 0;
  int groups = 0;

  // Of one vector's steps.
  constexpr int64_t StepsBytes() const {
    return lanes * (quantization == Quantization::kInt4 ? kQuantizedGroup / 2 : kQuantizedGroup);
  }
  constexpr int64_t GroupBytes() const { return 2 * StepsBytes() + 4 * lanes; }
  constexpr int64_t Bytes() const { return groups * GroupBytes(); }
};

// Stores what QuantizeRow made as `column`, of 2 * lanes.
void PackColumn(const PanelShape& shape, const int8_t* values, const float* scales, int column,
                std::byte* panel);

// Gives back one group of those values, and returns its scale.
float UnpackGroup(const PanelShape& shape, const std::byte* panel, int column, int group,
                  int8_t* values);

}  // namespace sardine::kernels::cpu
