// Describes an array in global memory to Hopper's tensor memory accelerator (TMA), which then
// copies a box of it to shared memory by one instruction.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"

namespace sardine::kernels::gpu {

// The bytes of a swizzled row. In shared memory, bits 7 to 9 of an address are XORed into bits 4
// to 6 for 128, and only two or one of them for 64 and 32. A tile starts at a multiple of 8 rows.
enum class Swizzle { kNone = 16, k32 = 32, k64 = 64, k128 = 128 };

// A CUtensorMap. It must reach a kernel inside a `const __grid_constant__` parameter.
struct alignas(128) TensorMap {
  std::array<uint64_t, 16> bits = {};

  bool operator==(const TensorMap&) const = default;
};

struct TensorAxis {
  int64_t size = 1;
  int64_t stride_bytes = 0;  // A multiple of 16. The innermost axis is dense, and has none.
  int box = 1;               // How much of it one copy takes, up to 256.
};

// Up to five axes, the innermost first, of elements of 1, 2, 4 or 8 bytes. `data` and the box's
// rows are multiples of 16 bytes. With a swizzle, the rows must be exactly as long as its own.
absl::StatusOr<TensorMap> MakeTensorMap(const void* data, int element_bytes,
                                        std::span<const TensorAxis> axes, Swizzle swizzle);

// From an address in device memory to the end of what cudaMalloc gave. As for a tensor map, the
// device must be current, so call it within Context::Call.
absl::StatusOr<int64_t> BytesToEndOfAllocation(const void* data);

}  // namespace sardine::kernels::gpu
