#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace sardine {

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
  void AddTasks(const Product& product);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  std::vector<MatmulTask> tasks_;
  Scratch sums_;  // By thread.
};

}  // namespace sardine
