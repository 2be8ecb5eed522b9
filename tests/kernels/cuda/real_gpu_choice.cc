#include <cuda_runtime_api.h>

#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels::gpu {

bool ChooseGpu(int architecture) {
  cudaDeviceProp device = {};
  return cudaGetDeviceProperties(&device, 0) == cudaSuccess &&
         10 * device.major + device.minor == architecture;
}

bool PrefersHopper() { return true; }

}  // namespace sardine::kernels::gpu
