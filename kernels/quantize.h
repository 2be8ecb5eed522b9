// Weights as small integers. Every backend holds the same ones, in a layout of its own.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace sardine::kernels {

enum class Quantization : uint8_t {
  kNone,
  kInt8,  // From -127 to 127.
  kInt4,  // From -8 to 7.
};

// "none", "int8" or "int4".
std::string_view NameOf(Quantization quantization);

// So many neighbouring inputs of one output share a scale.
inline constexpr int kQuantizedGroup = 32;

// Of a row, with its last group filled up. A scale takes two bytes.
constexpr int64_t QuantizedBytes(Quantization quantization, int64_t inputs) {
  const int values = quantization == Quantization::kInt4 ? kQuantizedGroup / 2 : kQuantizedGroup;
  return (inputs + kQuantizedGroup - 1) / kQuantizedGroup * (values + 2);
}

// Makes values[i] * scales[i / kQuantizedGroup] close to row[i]. `values` has whole groups, and is
// 0 past the row. A scale is exact in bf16, may be negative, and is NaN if its group is not finite.
void QuantizeRow(Quantization quantization, std::span<const float> row, int8_t* values,
                 float* scales);

}  // namespace sardine::kernels
