// What the readers of every quantized format share.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "kernels/backend.h"

namespace sardine::model {

struct CodedMatrix {
  kernels::TensorSource source;
  std::string format;  // For people: "q4_k", "awq" or "fp8".
};

// The bf16 of 2^(byte - 127 - halvings), for an E8M0 scale and at most 6 halvings. 255 is NaN.
constexpr uint16_t Bf16OfE8M0(uint8_t byte, int halvings) {
  if (byte == 255) return 0x7FC0;
  const int exponent = byte - halvings;
  return static_cast<uint16_t>(exponent > 0 ? exponent << 7 : 0x40 >> -exponent);
}

// Of numbers in f32, f16, bf16 or E4M3.
bool AllFinite(DType dtype, std::span<const std::byte> numbers);

}  // namespace sardine::model
