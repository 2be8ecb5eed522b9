#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"

namespace sardine::kernels::cpu {

struct Product {
  Rows in;
  const PackedPieces* matrix = nullptr;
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
    RoundedRows rounded;  // Its inputs, if the weights are integer codes.
    Int16Rows int16;      // Or if they are int16.
  };

  // Some of the rows of one of those tasks. The tasks of other columns share the result.
  struct Rounding {
    int task = 0;
    Range rows;
  };

  // An amount of rounded inputs, or a place among them.
  struct Room {
    int64_t groups = 0;
    int64_t blocks = 0;
    int64_t rows = 0;  // Of those blocks.

    void Add(const PackedMatrix& matrix, int64_t count);
  };

  // The pieces that multiply their outputs, or the others.
  void RunPieces(std::span<const Product> products, bool multiplying);
  // Its rounded inputs go at `at`, which moves past them.
  void AddTasks(Rows in, const PackedMatrix* matrix, Rows out, Room& at);
  void Round(const Rounding& rounding, float* reordered) const;
  void Multiply(const Task& task, float* sums) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;
  std::vector<Task> tasks_;
  std::vector<Rounding> roundings_;
  std::vector<InputGroup> groups_;
  std::vector<InputFactors> factors_;
  std::vector<Int16Block> blocks_;
  std::vector<float> scales_;
  std::vector<Outliers> outliers_;
  Scratch sums_;       // By thread.
  Scratch reordered_;  // Likewise: a row of inputs, in the order of the weights' codes.
};

}  // namespace sardine::kernels::cpu
