#include "kernels/cpu/products.h"

#include <algorithm>

#include "base/integers.h"

namespace sardine::kernels::cpu {
namespace {

static_assert(kMatmulTaskRows <= kMaxIntegerRows);

// Their factors fill a cache line.
constexpr int kRoundingRows = 8;
// Each visit costs a cache miss.
constexpr int kSharesVisited = 8;

int64_t RoundedGroups(const Product& product) {
  const PackedMatrix& matrix = *product.matrix;
  return matrix.quantized() ? int64_t{product.in.count} * matrix.QuantizedShape().groups : 0;
}

}  // namespace

ProductRunner::ProductRunner(const KernelSet& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool), shares_(pool.threads()) {
  sums_.Resize(pool.threads(), kMatmulTaskRows * kMatmulTaskColumns);
}

void ProductRunner::Run(std::span<const Product> products) {
  int64_t groups = 0;
  for (const Product& product : products) groups += RoundedGroups(product);
  if (groups > std::ssize(groups_)) {
    groups_.resize(groups);
    factors_.resize(groups);
  }
  tasks_.clear();
  roundings_.clear();
  int64_t first_group = 0;
  for (const Product& product : products) {
    if (product.in.count > 0) AddTasks(product, first_group);
    first_group += RoundedGroups(product);
  }
  pool_.ParallelFor(static_cast<int>(roundings_.size()),
                    [&](int index, int /*thread*/) { Round(roundings_[index]); });
  MultiplyAll();
}

// A thread goes through a share in order, so that what one task asks memory for is what its next
// one needs. Then it helps with a few other shares.
void ProductRunner::MultiplyAll() {
  const auto tasks = static_cast<int64_t>(tasks_.size());
  const auto count = static_cast<int>(std::min(tasks, std::ssize(shares_)));
  for (int i = 0; i < count; ++i) {
    shares_[i].next.store(static_cast<int>(i * tasks / count), std::memory_order_relaxed);
    shares_[i].end = static_cast<int>((i + 1) * tasks / count);
  }
  pool_.ParallelFor(count, [&](int own, int thread) {
    for (int i = 0; i < std::min(count, kSharesVisited); ++i) {
      Share& share = shares_[(own + i) % count];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) Multiply(tasks_[task], sums_[thread]);
      }
    }
  });
}

void ProductRunner::AddTasks(const Product& product, int64_t first_group) {
  const auto& [in, matrix, out] = product;
  const int row_blocks = CeilDiv(in.count, kMatmulTaskRows);
  const int block_rows = RoundUp(CeilDiv(in.count, row_blocks), kTileRows);
  // Tasks are whole bundles of panels, spread evenly, in a number that the threads divide. The
  // floating-point kernels like pairs of panels, but with few tasks equal shares matter more.
  const int bundle = matrix->quantized() || row_blocks == 1 ? 1 : 2;
  const int panels = matrix->panels;
  const int bundles = CeilDiv(panels, bundle);
  const int fewest = CeilDiv(bundles, kMatmulTaskColumns / (2 * matrix->lanes * bundle));
  const int column_blocks = std::min(bundles, RoundUp(fewest, pool_.threads()));
  const auto first_panel = [&](int64_t block) {
    return std::min(panels, static_cast<int>(block * bundles / column_blocks) * bundle);
  };
  for (int row = 0; row < in.count; row += block_rows) {
    const int rows = std::min(block_rows, in.count - row);
    RoundedRows rounded;
    if (matrix->quantized()) {
      const int64_t at = first_group + int64_t{row} * matrix->QuantizedShape().groups;
      rounded = {&groups_[at], &factors_[at], rows};
      for (int first = 0; first < rows; first += kRoundingRows) {
        roundings_.push_back(
            {static_cast<int>(tasks_.size()), {first, std::min(rows, first + kRoundingRows)}});
      }
    }
    for (int block = 0; block < column_blocks; ++block) {
      tasks_.push_back({{.in = in.Slice(row, rows),
                         .matrix = matrix,
                         .panels = {first_panel(block), first_panel(block + 1)},
                         .out = out.Slice(row, rows)},
                        rounded});
    }
  }
}

void ProductRunner::Round(const Rounding& rounding) const {
  const auto& [task, rounded] = tasks_[rounding.task];
  for (int row = rounding.rows.begin; row < rounding.rows.end; ++row) {
    kernels_.integer.round(std::span(task.in[row], task.matrix->inputs), task.matrix->quantization,
                           rounded, row);
  }
}

void ProductRunner::Multiply(const Task& task, float* sums) const {
  MatmulTask matmul = task.matmul;
  matmul.sums = sums;
  const PackedMatrix& matrix = *matmul.matrix;
  if (!matrix.quantized()) return kernels_.matmul(matmul);
  kernels_.integer.multiply({.in = task.rounded,
                             .shape = matrix.QuantizedShape(),
                             .weights = matrix.data + matmul.panels.begin * matrix.PanelBytes(),
                             .panels = matmul.panels.size(),
                             .sums = sums,
                             .pitch = kMatmulTaskColumns});
  kernels_.finish_matmul(matmul);
}

}  // namespace sardine::kernels::cpu
