#pragma once

namespace sardine {

// The types in which elements are stored. Sums are always f32.
enum class DType {
  kF32,
  kF16,
  kBf16,
  kF8E4M3,  // The OCP format, with no infinity: PyTorch's float8_e4m3fn.
  kF8E5M2,
  kBool,      // A byte. Anything but 0 is true.
  kInt8,      // With scales, in a model's KV cache. No call of the attention library takes it.
  kScaled16,  // Likewise, in 16 bits: integers on a CPU, and f16 on a GPU.
};

constexpr int SizeOf(DType dtype) {
  if (dtype == DType::kF32) return 4;
  return dtype == DType::kF16 || dtype == DType::kBf16 || dtype == DType::kScaled16 ? 2 : 1;
}

enum class Device { kCpu, kCuda };

}  // namespace sardine
