#pragma once

#include <string_view>

#include "kernels/attention/job.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace sardine {

Tiling CpuTiling(const Problem& problem);

// The attention library on the CPU. One caller at a time.
class CpuAttention {
 public:
  CpuAttention(const KernelSet& kernels, int threads) : kernels_(kernels), pool_(threads) {}

  std::string_view architecture() const { return kernels_.name; }

  absl::Status Run(const Job& job);

 private:
  TensorTask TaskOf(const Job& job, int64_t index, int thread);

  const KernelSet kernels_;
  ThreadPool pool_;
  Scratch scratch_;
  Scratch staging_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace sardine
