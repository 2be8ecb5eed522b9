#pragma once

#include "kernels/cuda/gpu_attention.h"

namespace sardine {

// Holds both variants to the reference on a small problem, so that a GPU or a driver on which they
// go wrong is refused, and gives no wrong answer.
absl::Status TryGpu(GpuAttention& gpu);

}  // namespace sardine
