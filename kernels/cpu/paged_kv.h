#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/backend.h"
#include "kernels/base/integers.h"

namespace sardine {

// The widest vector of any target, in floats.
inline constexpr int kMaxLanes = 16;

// A head's size, rounded up to whole vectors.
constexpr int PaddedDim(int head_dim) { return RoundUp(head_dim, kMaxLanes); }

// [page][layer][KV head] blocks, so that the memory in use grows a page at a time. A block is its
// keys, transposed to [head_dim][kPageTokens] so that lanes go across keys, and then its values as
// [kPageTokens][PaddedDim], where lanes go across the head.
struct PagedKv : KvCache {
  std::byte* data = nullptr;

  int64_t BlockBytes() const {
    return int64_t{kPageTokens} * (shape.head_dim + PaddedDim(shape.head_dim)) *
           SizeOf(shape.dtype);
  }
  int64_t PageBytes() const { return BlockBytes() * shape.kv_heads * shape.layers; }
  std::byte* Block(int64_t page, int layer, int head) const {
    return data + page * PageBytes() + (int64_t{layer} * shape.kv_heads + head) * BlockBytes();
  }
};

}  // namespace sardine
