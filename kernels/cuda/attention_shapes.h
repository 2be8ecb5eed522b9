// The sizes that the attention kernels are built for. This header needs no CUDA.
#pragma once

#include "base/integers.h"

namespace sardine::kernels::gpu {

inline constexpr int kMaxHeadDim = 256;

// The head size of the kernel that serves `head_dim`. Heads are padded to it with zeros.
constexpr int KernelDim(int head_dim) {
  return head_dim <= 128 ? RoundUp(head_dim, 32) : kMaxHeadDim;
}

// The softmax is updated a key tile at a time, and starts afresh with each split. Both are counted
// from the sequence's key 0.
constexpr int KeyTileOf(int head_dim) { return head_dim <= 128 ? 64 : 32; }
inline constexpr int kSplitKeys = 512;

// A block's rows are its queries times the query heads of one KV head.
constexpr int PrefillRowsOf(int head_dim) { return head_dim <= 128 ? 128 : 64; }
inline constexpr int kDecodeRows = 64;
inline constexpr int kGeneralRows = 64;

// Up to so many new tokens after cached ones, such as a draft, are computed as decode rows are.
inline constexpr int kShortChunk = 32;

}  // namespace sardine::kernels::gpu
