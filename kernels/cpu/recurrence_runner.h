#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"

namespace sardine::kernels::cpu {

// Backend::Convolve and Backend::Scan on the CPU. Work is cut by sequence and by channel or head,
// and never by time. The kernels and the pool must outlive it.
class RecurrenceRunner {
 public:
  RecurrenceRunner(const KernelSet& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void Convolve(const Batch& batch, Rows in, const ConvolutionArgs& args, const StateLayer& state,
                Rows out);
  void Scan(const Batch& batch, Rows in, Rows gates, const ScanArgs& args, const StateLayer& state,
            Rows out);

 private:
  const KernelSet& kernels_;
  ThreadPool& pool_;
  Scratch factors_;  // By row.
  Scratch held_;     // By thread: a task's part of the state, while it is in no block.
};

}  // namespace sardine::kernels::cpu
