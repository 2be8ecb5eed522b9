#include "tests/emulator/emulator.h"
#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels::gpu {

bool ChooseGpu(int architecture) {
  emulator::settings().capability = architecture / 10;
  emulator::settings().minor = architecture % 10;
  return true;
}

}  // namespace sardine::kernels::gpu
