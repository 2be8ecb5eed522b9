#pragma once

namespace sardine::kernels::gpu {

// Makes the test's GPU one of this architecture, such as 90, and says whether it can. The emulator
// becomes any until the test ends. A real GPU is what it is.
bool ChooseGpu(int architecture);

// Whether the tests that take only one backend take Hopper's, if it can be had. For the emulator,
// EMULATED_GPU_SM=90 says so.
bool PrefersHopper();

}  // namespace sardine::kernels::gpu
