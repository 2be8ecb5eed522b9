#include <cstdlib>
#include <string_view>

#include "tests/emulator/emulator.h"
#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels::gpu {

bool ChooseGpu(int architecture) {
  emulator::settings().capability = architecture / 10;
  emulator::settings().minor = architecture % 10;
  return true;
}

bool PrefersHopper() {
  const char* architecture = std::getenv("EMULATED_GPU_SM");  // NOLINT(concurrency-mt-unsafe)
  return architecture != nullptr && std::string_view(architecture) == "90";
}

}  // namespace sardine::kernels::gpu
