// Rounding weights as they are loaded.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/coding.h"

namespace sardine::kernels {

enum class Quantization : uint8_t {
  kNone,
  kInt16,  // For a CPU's faster products: see kernels/int16.h.
  kInt8,   // From -127 to 127.
  kInt4,   // From -8 to 7.
};

// "none", "int16", "int8" or "int4".
std::string_view NameOf(Quantization quantization);

// So many neighbouring inputs of one output share a scale in int16.
inline constexpr int kInt16Block = 128;

// Of a row in int16, with its last pair filled up. A scale takes two bytes.
constexpr int64_t Int16Bytes(int64_t inputs) {
  return CeilDiv(inputs, 2) * 4 + CeilDiv(inputs, kInt16Block) * 2;
}

// For int8 and int4.
constexpr Coding CodingOf(Quantization quantization) {
  const int bits = quantization == Quantization::kInt4 ? 4 : 8;
  return {.bits = bits, .zero = 1 << (bits - 1), .scale_type = DType::kBf16};
}

// Makes `out`, in that coding, stand for something close to `row`. A scale may be negative, and is
// NaN if its group is not finite.
void QuantizeRow(Quantization quantization, std::span<const float> row, const CodedRow& out);

}  // namespace sardine::kernels
