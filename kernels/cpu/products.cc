#include "kernels/cpu/products.h"

#include <algorithm>

#include "base/integers.h"

namespace sardine::kernels::cpu {
namespace {

static_assert(kMatmulTaskRows <= kMaxIntegerRows);

// Their scales fill a cache line.
constexpr int kRoundingRows = 16;

}  // namespace

void ProductRunner::Room::Add(const PackedMatrix& matrix, int64_t count) {
  if (matrix.in_groups()) groups += count * CeilDiv(matrix.inputs, kQuantizedGroup);
  if (!matrix.in_int16()) return;
  blocks += count * CeilDiv(matrix.inputs, kInt16Block);
  rows += count;
}

ProductRunner::ProductRunner(const KernelSet& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool) {
  sums_.Resize(pool.threads(), kMatmulTaskRows * kMatmulTaskColumns);
}

void ProductRunner::Run(std::span<const Product> products) {
  RunPieces(products, /*multiplying=*/false);
  RunPieces(products, /*multiplying=*/true);
}

void ProductRunner::RunPieces(std::span<const Product> products, bool multiplying) {
  const auto for_each_piece = [&](auto visit) {
    for (const Product& product : products) {
      for (const PackedMatrix& piece : product.matrix->pieces) {
        if (piece.multiplies == multiplying && product.in.count > 0) visit(product, piece);
      }
    }
  };
  Room room;
  int64_t longest_order = 0;
  for_each_piece([&](const Product& product, const PackedMatrix& piece) {
    room.Add(piece, product.in.count);
    longest_order = std::max(longest_order, std::ssize(piece.order));
  });
  reordered_.Resize(pool_.threads(), longest_order);
  if (room.groups > std::ssize(groups_)) {
    groups_.resize(room.groups);
    factors_.resize(room.groups);
  }
  if (room.blocks > std::ssize(blocks_)) {
    blocks_.resize(room.blocks);
    scales_.resize(room.blocks);
  }
  if (room.rows > std::ssize(outliers_)) outliers_.resize(room.rows);
  tasks_.clear();
  roundings_.clear();
  Room at;
  for_each_piece([&](const Product& product, const PackedMatrix& piece) {
    AddTasks(product.in, &piece, product.out, at);
  });
  pool_.ParallelForInShares(static_cast<int>(roundings_.size()), [&](int index, int thread) {
    Round(roundings_[index], reordered_[thread]);
  });
  // In shares, what one task asks memory for is what the same thread's next one needs.
  pool_.ParallelForInShares(static_cast<int>(tasks_.size()),
                            [&](int index, int thread) { Multiply(tasks_[index], sums_[thread]); });
}

void ProductRunner::AddTasks(Rows in, const PackedMatrix* matrix, Rows out, Room& at) {
  const int row_blocks = CeilDiv(in.count, kMatmulTaskRows);
  const int block_rows = RoundUp(CeilDiv(in.count, row_blocks), kTileRows);
  // Tasks are whole bundles of panels, spread evenly, in a number that the threads divide. The
  // other kernels than the integer ones like pairs of panels, but with few tasks equal shares
  // matter more.
  const int bundle = matrix->in_groups() || row_blocks == 1 ? 1 : 2;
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
    Int16Rows int16;
    if (matrix->in_groups()) rounded = {&groups_[at.groups], &factors_[at.groups], rows};
    if (matrix->in_int16())
      int16 = {&blocks_[at.blocks], &scales_[at.blocks], &outliers_[at.rows], rows};
    at.Add(*matrix, rows);
    if (matrix->in_groups() || matrix->in_int16()) {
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
                        rounded,
                        int16});
    }
  }
}

void ProductRunner::Round(const Rounding& rounding, float* reordered) const {
  const auto& [task, rounded, int16] = tasks_[rounding.task];
  for (int row = rounding.rows.begin; row < rounding.rows.end; ++row) {
    std::span<const float> in(task.in[row], task.matrix->inputs);
    if (!task.matrix->order.empty()) {
      std::ranges::transform(task.matrix->order, reordered, [in](int32_t i) { return in[i]; });
      in = {reordered, in.size()};
    }
    if (task.matrix->in_int16()) {
      kernels_.round_int16_inputs(in, int16, row);
    } else {
      kernels_.integer.round(in, task.matrix->coding, rounded, row);
    }
  }
}

void ProductRunner::Multiply(const Task& task, float* sums) const {
  MatmulTask matmul = task.matmul;
  matmul.sums = sums;
  const PackedMatrix& matrix = *matmul.matrix;
  if (matrix.in_int16()) return kernels_.multiply_int16(matmul, task.int16);
  if (!matrix.in_groups()) return kernels_.matmul(matmul);
  kernels_.integer.multiply({.in = task.rounded,
                             .shape = matrix.CodedShape(),
                             .weights = matrix.data + matmul.panels.begin * matrix.PanelBytes(),
                             .panels = matmul.panels.size(),
                             .sums = sums,
                             .pitch = kMatmulTaskColumns});
  kernels_.finish_matmul(matmul);
}

}  // namespace sardine::kernels::cpu
