#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

bool WasCompiledToWait(const void* kernel) {
  cudaFuncAttributes attributes = {};
  return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

}  // namespace sardine::kernels::gpu
