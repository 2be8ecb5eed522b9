// Draws on their way to the device, and their results on the way back.
#pragma once

#include "kernels/cuda/sampler.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

// Its lists go into the step's upload.
DeviceSamplingRequest StageSamplingRequest(const SamplingRequest& request, StepRunner& step);

SampledToken ReadResult(const SampleResult& result, const DeviceSamplingRequest& request);

}  // namespace sardine::kernels::gpu
