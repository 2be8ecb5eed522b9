// How quantized weights lie in a GPU's memory. This header needs no CUDA.
//
// A matrix is cut into bands of 16 rows, and a band into blocks of one group of inputs. A band's
// blocks lie end to end, so a product copies them as they are. A block has what each of the 32
// lanes gives to two mma steps, lane by lane, and then its rows' scales in bf16. Rows and inputs
// past the matrix are zeros.
#pragma once

#include "base/integers.h"
#include "kernels/quantize.h"

namespace sardine::kernels::gpu {

inline constexpr int kBandRows = 16;

struct QuantizedBlock {
  int bits = 8;  // Of a value, which is in two's complement.

  static constexpr QuantizedBlock Of(Quantization quantization) {
    return {quantization == Quantization::kInt4 ? 4 : 8};
  }

  constexpr int LaneWords() const { return bits / 2; }
  constexpr int ValueBytes() const { return kBandRows * kQuantizedGroup * bits / 8; }
  constexpr int Bytes() const { return ValueBytes() + kBandRows * 2; }

  // Of the block that has this input, in a matrix of `width` inputs.
  constexpr int64_t Offset(int64_t band, int input, int width) const {
    return (band * CeilDiv(width, kQuantizedGroup) + input / kQuantizedGroup) * Bytes();
  }

  struct Place {
    int word = 0;  // Of 32 bits.
    int shift = 0;
  };

  // A lane has eight pairs of neighbouring inputs, in the order of mma's registers. The second of a
  // pair lies 16 bits above the first, so one mask takes both.
  constexpr Place PlaceOfPair(int pair) const { return {pair * bits / 16, pair * bits % 16}; }

  // Rows 2g and 2g + 1 are mma's rows g and g + 8, so that one lane gets both results.
  constexpr Place PlaceOf(int row, int input) const {
    const int lane = row / 2 * 4 + input % 8 / 2;
    const Place pair = PlaceOfPair(input / 8 * 2 + row % 2);
    return {lane * LaneWords() + pair.word, pair.shift + input % 2 * 16};
  }
};

}  // namespace sardine::kernels::gpu
