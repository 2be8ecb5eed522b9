#pragma once

#include "kernels/cuda/elements.cuh"

namespace sardine::kernels::gpu {

// What one thread copies, and one row of one of ldmatrix's matrices: 16 bytes.
inline constexpr int kChunk = 8;

// [Rows][Columns] of 16-bit elements in shared memory, in spans of 128 or 64 bytes side by side.
// The chunks of a span are swizzled by the row, so that both eight neighbouring chunks, as
// cp.async writes them, and one chunk of eight rows, as ldmatrix reads them, cover all 32 banks.
template <int Rows, int Columns>
struct SharedTile {
  static constexpr int kSpanChunks = Columns % 64 == 0 ? 8 : 4;
  static constexpr int kSpan = kSpanChunks * kChunk;
  static constexpr int kBytes = Rows * Columns * 2;
  static_assert(Columns % kSpan == 0 && Rows % 8 == 0);

  std::byte* data;

  // The chunk at `row` + `lane_row`, and `lane_chunk` chunks past `column`. The address comes in
  // two parts so that the compiler can fold the constant one. `row` is a multiple of 8, and
  // `column` of a number of chunks that is a power of two and more than `lane_chunk`.
  __device__ __forceinline__ std::byte* At(int row, int column, unsigned lane_row,
                                           unsigned lane_chunk) const {
    const unsigned twist = lane_row / (8 / kSpanChunks) % kSpanChunks;
    const unsigned own = (lane_row * kSpanChunks + (lane_chunk ^ twist)) * 16;
    return data + (column / kSpan * Rows + row) * kSpan * 2 + (own ^ (column % kSpan * 2));
  }

  // 16 rows by 16 columns, as mma's first operand.
  __device__ __forceinline__ uint4 Square(int row, int column) const {
    return LoadMatrices(At(row, column, Lane() % 16, Lane() / 16));
  }

  // 16 rows by 16 columns, as two second operands: x and y for the first 8 rows, then z and w.
  __device__ __forceinline__ uint4 TwoHalves(int row, int column) const {
    return LoadMatrices(At(row, column, Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2));
  }

  // 8 rows by 32 columns, as two second operands: x and y for the first 16 columns, then z and w.
  __device__ __forceinline__ uint4 Strip(int row, int column) const {
    return LoadMatrices(At(row, column, Lane() % 8, Lane() / 8));
  }
};

}  // namespace sardine::kernels::gpu
