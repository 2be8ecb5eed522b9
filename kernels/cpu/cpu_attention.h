#pragma once

#include <string_view>

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::cpu {

// The attention library on the CPU. One caller at a time.
class CpuAttention {
 public:
  // With `lent`, it starts no threads of its own.
  CpuAttention(const KernelSet& kernels, int threads, RunOnThreads lent)
      : kernels_(kernels), threads_(threads), lent_(std::move(lent)), pool_(lent_ ? 1 : threads) {}

  std::string_view architecture() const { return kernels_.name; }

  plan::Tiling TilingOf(const plan::Problem& problem) const;

  absl::Status Run(const plan::Job& job);

 private:
  TensorTask TaskOf(const plan::Job& job, int64_t index, int thread);
  void ParallelFor(int tasks, ThreadPool::Body body);

  const KernelSet kernels_;
  const int threads_;
  const RunOnThreads lent_;
  ThreadPool pool_;
  Scratch scratch_;
  Scratch staging_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace sardine::kernels::cpu
