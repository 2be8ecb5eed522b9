#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.h"
#include "kernels/backend.h"

namespace sardine::kernels::cpu {

// The widest vector of any target, in floats.
inline constexpr int kMaxLanes = 16;

// A head's size, rounded up to whole vectors.
constexpr int PaddedDim(int head_dim) { return RoundUp(head_dim, kMaxLanes); }

// Of one head's keys and values in one page.
constexpr int64_t BlockElements(int head_dim, int value_dim) {
  return int64_t{kPageTokens} * (head_dim + PaddedDim(value_dim));
}

// [page][layer][KV head] blocks, so that the memory in use grows a page at a time. A block is its
// keys, transposed to [head_dim][kPageTokens] so that lanes go across keys, and then its values as
// [kPageTokens][PaddedDim], where lanes go across the head. In int8 and scaled16 the keys' scales
// follow, and then the values'. In scaled16 a lane is two terms of one sum, so the keys are
// [head_dim / 2][kPageTokens][2] and the values [kPageTokens / 2][PaddedDim][2]. So a latent is
// held twice, once in each layout.
struct PagedKv : KvCache {
  int64_t BlockBytes() const {
    const bool scaled = shape.dtype == DType::kInt8 || shape.dtype == DType::kScaled16;
    const int scales = scaled ? 2 * kPageTokens * sizeof(float) : 0;
    return BlockElements(shape.head_dim, shape.value_dim()) * SizeOf(shape.dtype) + scales;
  }
  std::byte* Block(int64_t page, int layer, int head) const {
    return data + page * page_bytes + (int64_t{layer} * shape.kv_heads + head) * BlockBytes();
  }
};

}  // namespace sardine::kernels::cpu
