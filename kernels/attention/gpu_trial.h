#pragma once

#include "kernels/cuda/gpu_attention.h"

namespace sardine::kernels::attention {

// Holds both variants to the reference on a small problem, so that a GPU or a driver on which they
// go wrong is refused, and gives no wrong answer.
absl::Status TryGpu(gpu::GpuAttention& gpu);

}  // namespace sardine::kernels::attention
