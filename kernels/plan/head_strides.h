#pragma once

#include <cstdint>

namespace sardine::kernels::plan {

// Where the heads of a tensor [..., heads, size] are, in bytes. Rows are evenly spaced within a
// slab, and so are the slabs. Most tensors are one slab. One that is stored as [batch, heads,
// tokens, size] has a slab for each sequence.
struct HeadStrides {
  int64_t head = 0;
  int64_t row = 0;
  int64_t slab = 0;
  int64_t slab_rows = INT64_MAX;

  constexpr int64_t OffsetOf(int64_t row_index, int64_t head_index) const {
    if (row_index < slab_rows) return row_index * row + head_index * head;
    return row_index / slab_rows * slab + row_index % slab_rows * row + head_index * head;
  }
  bool operator==(const HeadStrides&) const = default;
};

}  // namespace sardine::kernels::plan
