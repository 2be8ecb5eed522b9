// What a trial of a GPU's fast paths computes, and what it holds the results to.
#pragma once

#include <vector>

#include "engine/path_trial.h"

namespace sardine::engine {

struct TrialAttention {
  int group = 0;  // Query heads to a KV head.
  int head_dim = 0;
  int latent = 0;
  int window = 0;  // Whether it has one, and likewise the rest, as 0 or 1.
  int softcap = 0;
  int sinks = 0;

  bool operator==(const TrialAttention&) const = default;
};

// All that chooses among the kernels of the paths on trial.
struct PathTrial {
  kernels::gpu::CudaOptions gpu;
  DType kv_dtype = DType::kScaled16;
  std::vector<TrialAttention> attentions;
  std::vector<kernels::Coding> fp8_codings;
};

// The paths must be near the portable kernels, and keep their bits in other batches, on another
// number of multiprocessors, and with dependent launch or without.
absl::Status RunCases(const PathTrial& trial, const GpuOpener& open_gpu);

}  // namespace sardine::engine
