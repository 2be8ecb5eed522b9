#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

bool WasCompiledToWait(const void* /*kernel*/) { return false; }

}  // namespace sardine::kernels::gpu
