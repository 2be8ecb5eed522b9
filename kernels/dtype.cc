#include "kernels/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/coding.h"

namespace sardine::kernels {
namespace {

float FromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float FromF16(uint16_t bits) {
  const uint32_t shifted = (bits & 0x7FFFU) << 13;
  // The product moves the exponent from f16's bias to f32's, subnormals included.
  const float magnitude = (bits & 0x7C00) == 0x7C00 ? std::bit_cast<float>(shifted | 0x7F800000)
                                                    : std::bit_cast<float>(shifted) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// It is the high byte of an f16.
float WidenE5M2(uint8_t bits) { return FromF16(bits << 8); }

float WidenE4M3(uint8_t bits) { return (bits & 0x7F) == 0x7F ? NAN : FromE4M3(bits); }

using ByteTable = std::array<float, 256>;

ByteTable ByteTableOf(float (*widen)(uint8_t)) {
  ByteTable table;
  for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = widen(bits);
  return table;
}

void WidenFp8(DType dtype, const uint8_t* in, int64_t count, float* out) {
  static const std::array<ByteTable, 2> tables = {ByteTableOf(WidenE4M3), ByteTableOf(WidenE5M2)};
  const ByteTable& table = tables[dtype == DType::kF8E4M3 ? 0 : 1];
  std::transform(in, in + count, out, [&](uint8_t bits) { return table[bits]; });
}

uint32_t ShiftRounding(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

uint16_t ToBf16(float value) {
  return std::isnan(value) ? 0x7FC0 : ShiftRounding(std::bit_cast<uint32_t>(value), 16);
}

uint16_t ToF16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F));
  const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | std::min(ShiftRounding(rebiased, 13), 0x7C00U);
}

}  // namespace

std::string_view NameOf(DType dtype) {
  constexpr std::array kNames = {"f32",      "f16",  "bf16", "fp8 e4m3",
                                 "fp8 e5m2", "bool", "int8", "scaled16"};
  return kNames[static_cast<int>(dtype)];
}

void Widen(DType dtype, const void* in, int64_t count, float* out) {
  if (dtype == DType::kF32) {
    if (count > 0) std::memcpy(out, in, count * sizeof(float));
  } else if (IsFp8(dtype)) {
    WidenFp8(dtype, static_cast<const uint8_t*>(in), count, out);
  } else {
    const auto* bits = static_cast<const uint16_t*>(in);
    std::transform(bits, bits + count, out, dtype == DType::kF16 ? FromF16 : FromBf16);
  }
}

void Narrow(const float* in, int64_t count, DType dtype, void* out) {
  if (dtype == DType::kF32) {
    if (count > 0) std::memcpy(out, in, count * sizeof(float));
  } else {
    std::transform(in, in + count, static_cast<uint16_t*>(out),
                   dtype == DType::kF16 ? ToF16 : ToBf16);
  }
}

}  // namespace sardine::kernels
