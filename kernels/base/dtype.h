// The types in which numbers are stored. Sums are always f32.
#pragma once

#include <cstdint>
#include <string_view>

namespace sardine {

enum class DType { kF32, kF16, kBf16 };

constexpr int SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// "f32", "f16" or "bf16".
std::string_view NameOf(DType dtype);

// Exact.
void Widen(DType dtype, const void* in, int64_t count, float* out);

// Rounds to nearest, ties to even. What is too large for the type becomes infinite.
void Narrow(const float* in, int64_t count, DType dtype, void* out);

}  // namespace sardine
