// Weights as small integers. Every backend holds the same ones, in a layout of its own.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace sardine::kernels {

enum class Quantization : uint8_t {
  kNone,
  kInt16,  // For a CPU's faster products: see kernels/int16.h.
  kInt8,   // From -127 to 127.
  kInt4,   // From -8 to 7.
};

// "none", "int16", "int8" or "int4".
std::string_view NameOf(Quantization quantization);

// So many neighbouring inputs of one output share a scale, in int8 and int4, and in int16.
inline constexpr int kQuantizedGroup = 32;
inline constexpr int kInt16Block = 128;

// Of a row, with its last group or pair filled up. A scale takes two bytes.
constexpr int64_t QuantizedBytes(Quantization quantization, int64_t inputs) {
  if (quantization == Quantization::kInt16) {
    return (inputs + 1) / 2 * 4 + (inputs + kInt16Block - 1) / kInt16Block * 2;
  }
  const int values = quantization == Quantization::kInt4 ? kQuantizedGroup / 2 : kQuantizedGroup;
  return (inputs + kQuantizedGroup - 1) / kQuantizedGroup * (values + 2);
}

// For int8 and int4. Makes values[i] * scales[i / kQuantizedGroup] close to row[i]. `values` has
// whole groups, and is 0 past the row. A scale is exact in bf16, may be negative, and is NaN if its
// group is not finite.
void QuantizeRow(Quantization quantization, std::span<const float> row, int8_t* values,
                 float* scales);

}  // namespace sardine::kernels
