// The kernels of the running program: their host functions, and their PTX.
#pragma once

#include "tests/emulator/kernel.h"

namespace sardine::emulator {

// Parses it on first use. Throws a Fault if it cannot be found or understood.
const Kernel& KernelOf(const void* function);

}  // namespace sardine::emulator
