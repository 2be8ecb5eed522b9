// Tries a GPU's fast paths against its portable kernels. That is done in another process, since one
// in which a kernel has faulted or hung cannot use the GPU again.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "engine/compute.h"

namespace sardine::engine {

// The program must answer `PROGRAM gpu-trial REQUEST` with AnswerPathTrial.
inline constexpr std::string_view kTrialCommand = "gpu-trial";

using GpuOpener = std::function<decltype(kernels::gpu::OpenCuda)>;

// Gives those of gpu.paths that pass together, on the variants that such a model reaches, and tells
// on_path_refused of the others. It takes one trial if all pass, and then at most one for each.
kernels::gpu::FastPaths ProvenPaths(const ComputeOptions& options,
                                    const kernels::gpu::CudaOptions& gpu,
                                    const model::ModelConfig& config,
                                    const std::vector<kernels::Coding>& codings);

// A TrialStarter that runs this program again.
absl::Status TrialInChild(const std::string& request, std::chrono::seconds patience);

// The child's half of that. An error that has reached the parent has no message.
absl::Status AnswerPathTrial(std::string_view request, const GpuOpener& open_gpu);

}  // namespace sardine::engine
