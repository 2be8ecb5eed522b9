#pragma once

#include <memory>
#include <span>

#include "bench/gpu_clock.h"
#include "engine/model/model.h"
#include "kernels/cuda/cuda_backend.h"

namespace sardine {

// A decoder with random bf16 weights on the GPU, whose KV pages are all filled. `numbers` are as
// for gpu_bench's commands `model` and `step`.
class RandomDecoder {
 public:
  static absl::StatusOr<std::unique_ptr<RandomDecoder>> Load(std::span<const int> numbers,
                                                             const kernels::gpu::FastPaths& paths);

  // A whole step, so many times, which can be run again and again. Each but the first starts before
  // the last has been waited for, and takes its draws on the device, as in the server.
  absl::StatusOr<GpuWork> Step(std::span<const int> numbers, int times = 1);

 private:
  RandomDecoder() = default;

  absl::Status FillPages();

  kernels::plan::PlanCache plans_;
  kernels::gpu::OpenedGpu gpu_;
  std::unique_ptr<model::Model> model_;
  int vocabulary_ = 0;
  int pages_ = 0;
};

}  // namespace sardine
