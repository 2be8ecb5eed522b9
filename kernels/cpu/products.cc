#include "kernels/cpu/products.h"

#include <algorithm>

#include "kernels/base/integers.h"

namespace sardine {

ProductRunner::ProductRunner(const KernelSet& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool) {
  sums_.Resize(pool.threads(), kMatmulTaskRows * kMatmulTaskColumns);
}

void ProductRunner::Run(std::span<const Product> products) {
  tasks_.clear();
  for (const Product& product : products) {
    if (product.in.count > 0) AddTasks(product);
  }
  pool_.ParallelFor(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    MatmulTask task = tasks_[index];
    task.sums = sums_[thread];
    kernels_.matmul(task);
  });
}

void ProductRunner::AddTasks(const Product& product) {
  const auto& [in, matrix, out] = product;
  const int row_blocks = CeilDiv(in.count, kMatmulTaskRows);
  const int block_rows = RoundUp(CeilDiv(in.count, row_blocks), kTileRows);
  // Tasks are whole groups of four panels, spread evenly, in a number that the threads divide.
  constexpr int kGroup = 4;
  const int panels = matrix->panels;
  const int groups = CeilDiv(panels, kGroup);
  const int fewest = CeilDiv(groups, kMatmulTaskColumns / (2 * matrix->lanes * kGroup));
  const int column_blocks = std::min(groups, RoundUp(fewest, pool_.threads()));
  const auto first_panel = [&](int64_t block) {
    return std::min(panels, static_cast<int>(block * groups / column_blocks) * kGroup);
  };
  for (int row = 0; row < in.count; row += block_rows) {
    const int rows = std::min(block_rows, in.count - row);
    for (int block = 0; block < column_blocks; ++block) {
      tasks_.push_back({.in = in.Slice(row, rows),
                        .matrix = matrix,
                        .panels = {first_panel(block), first_panel(block + 1)},
                        .out = out.Slice(row, rows)});
    }
  }
}

}  // namespace sardine
