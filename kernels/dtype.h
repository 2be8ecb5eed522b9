// Conversions between f32 and the types in which numbers are stored.
#pragma once

#include <cstdint>
#include <string_view>

#include "sardine/types.h"

namespace sardine::kernels {

// Such as "f32", "bf16" or "fp8 e4m3".
std::string_view NameOf(DType dtype);

constexpr bool IsFp8(DType dtype) { return dtype == DType::kF8E4M3 || dtype == DType::kF8E5M2; }

// From any type but bool and those with scales. Exact.
void Widen(DType dtype, const void* in, int64_t count, float* out);

// To f32, f16 or bf16. Rounds to nearest, ties to even. What is too large becomes infinite.
void Narrow(const float* in, int64_t count, DType dtype, void* out);

}  // namespace sardine::kernels
