// The backend for NVIDIA GPUs. This header needs no CUDA: a build without the toolkit has it too,
// and says so when it is opened.
#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/plan/plan_cache.h"

namespace sardine::kernels::gpu {

// Kernels and launches that only some GPUs have. One that the device or the build lacks is not
// used.
struct FastPaths {
  bool hopper_products = false;  // These two use wgmma and TMA.
  bool hopper_attention = false;
  bool fp8_products = false;  // For FP8 weights whose checkpoint rounds its inputs to FP8 too.
  bool dependent_launch = false;

  bool operator==(const FastPaths&) const = default;
};

struct CudaOptions {
  DType operands = DType::kBf16;  // Or f16. Weights of another type are converted to it.
  int multiprocessors = 0;        // What the work is cut for. 0 is the device's own number.
  int device = 0;                 // Among those that are visible.
  FastPaths paths;
};

struct OpenedGpu {
  std::unique_ptr<Backend> backend;
  int64_t free_bytes = 0;
  FastPaths paths;  // Those that are in use.
};

// The most scratch that steps of `rows` take once they have adapters, if no matrix with a site has
// more than `widest` rows, gates included. An adapter's own bytes are not in it.
constexpr int64_t AdapterScratchBytes(int64_t rows, int64_t widest) {
  return rows * (RoundUp(widest, 16) + int64_t{kMaxTerms} * kMaxRank) * int64_t{sizeof(float)};
}

// The error is NotFound if there is no GPU, or no driver, or no CUDA in this build. `plans` must
// outlive the backend.
absl::StatusOr<OpenedGpu> OpenCuda(const CudaOptions& options, plan::PlanCache& plans);

}  // namespace sardine::kernels::gpu
