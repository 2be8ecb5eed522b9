// How a kernel finds the data of its step. Arguments hold offsets and not values, so that steps
// of one size have equal arguments and can replay one graph.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/host_device.h"

namespace sardine::kernels::gpu {

// The second argument of every kernel. All of it is device memory.
struct StepData {
  const std::byte* fixed = nullptr;    // Arrays whose sizes follow from the step's bucket.
  const std::byte* varying = nullptr;  // All other arrays. Only `fixed` says where they are.
  std::byte* results = nullptr;        // Copied to the host when the step ends.
  std::byte* scratch = nullptr;        // For one kernel at a time.

  bool operator==(const StepData&) const = default;
};

template <typename T>
struct Fixed {
  int64_t offset = -1;

  SARDINE_HOST_DEVICE const T* In(const StepData& step) const {
    return reinterpret_cast<const T*>(step.fixed + offset);
  }
  bool operator==(const Fixed&) const = default;
};

template <typename T>
struct Varying {
  int64_t offset = 0;
  int32_t size = 0;

  SARDINE_HOST_DEVICE const T* In(const StepData& step) const {
    return reinterpret_cast<const T*>(step.varying + offset);
  }
};

// How many rows an operation has. Its grid is sized for `most`.
struct RowCount {
  int32_t most = 0;
  Fixed<int32_t> actual;  // Unset if that is `most`.

  bool operator==(const RowCount&) const = default;
};

}  // namespace sardine::kernels::gpu
