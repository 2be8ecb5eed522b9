#pragma once

namespace sardine::kernels::gpu {

// Makes the test's GPU one of this architecture, such as 90, and says whether it can. The emulator
// becomes any until the test ends. A real GPU is what it is.
bool ChooseGpu(int architecture);

}  // namespace sardine::kernels::gpu
