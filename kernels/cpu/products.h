#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"

namespace sardine::kernels::cpu {

struct Product {
  Rows in;
  const PackedMatrix* matrix = nullptr;
  Rows out;
};

// Cuts matrix products into tasks. The kernels and the pool must outlive it.
class ProductRunner {
 public:
  ProductRunner(const KernelSet& kernels, ThreadPool& pool);

  // The products are independent, and all their tasks go into one loop.
  void Run(std::span<const Product> products);

 private:
  struct Task {
    MatmulTask matmul;
    RoundedRows rounded;  // Its inputs, if the weights are quantized.
  };

  // Some of the rows of one of those tasks. The tasks of other columns share the result.
  struct Rounding {
    int task = 0;
    Range rows;
  };

  // Neighbouring tasks, whose weights follow each other in memory.
  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  // `first_group` is where its rounded inputs go.
  void AddTasks(const Product& product, int64_t first_group);
  void Round(const Rounding& rounding) const;
  void MultiplyAll();
  void Multiply(const Task& task, float* sums) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;
  std::vector<Task> tasks_;
  std::vector<Share> shares_;  // One for each thread.
  std::vector<Rounding> roundings_;
  std::vector<InputGroup> groups_;
  std::vector<InputFactors> factors_;
  Scratch sums_;  // By thread.
};

}  // namespace sardine::kernels::cpu
