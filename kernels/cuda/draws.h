// Draws on their way to the device, and their results on the way back.
#pragma once

#include "kernels/cuda/sampler.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::gpu {

// Its lists go into the step's upload.
DeviceDraw StageDraw(const Draw& draw, StepRunner& step);

Sampled ReadResult(const DrawResult& result, const DeviceDraw& draw);

}  // namespace sardine::gpu
