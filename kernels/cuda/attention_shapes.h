// The sizes that the attention kernels are built for. This header needs no CUDA.
#pragma once

#include "base/integers.h"

namespace sardine::kernels::gpu {

inline constexpr int kMaxHeadDim = 256;  // In the attention library.

// Larger heads leave no registers for a bias by distance.
inline constexpr int kMaxBiasedDim = 64;

// A model's heads may be wider. Two warps then share each band of rows, and each has half of the
// values. A latent's key is kLatentRope elements and then its value, which is held only there.
inline constexpr int kWideDim = 512;
inline constexpr int kLatentRope = 64;
inline constexpr int kLatentDim = kLatentRope + kWideDim;

// The head size of the kernel that serves `head_dim`. Heads are padded to it with zeros.
constexpr int KernelDim(int head_dim, int latent = 0) {
  if (latent > 0) return kLatentDim;
  if (head_dim > kMaxHeadDim) return kWideDim;
  return head_dim <= 128 ? RoundUp(head_dim, 32) : kMaxHeadDim;
}

// From here on, `dim` is such a size.
constexpr int ValueDimOf(int dim) { return dim == kLatentDim ? kWideDim : dim; }
constexpr int WarpsPerBand(int dim) { return dim > kMaxHeadDim ? 2 : 1; }

// The softmax is updated a key tile at a time, and starts afresh with each split. Both are counted
// from the sequence's key 0.
constexpr int KeyTileOf(int dim) { return dim <= 128 ? 64 : 32 / WarpsPerBand(dim); }
inline constexpr int kSplitKeys = 512;

// A block's rows are its queries times some query heads of one KV head.
constexpr int DecodeRowsOf(int dim) { return 64 / WarpsPerBand(dim); }
constexpr int PrefillRowsOf(int dim) { return dim <= 128 ? 128 : DecodeRowsOf(dim); }
inline constexpr int kGeneralRows = 64;

// How many heads those are, of the `group` that share a KV head.
constexpr int HeadsPerBlock(int group, int dim) {
  int heads = group < DecodeRowsOf(dim) ? group : DecodeRowsOf(dim);
  while (group % heads != 0) --heads;
  return heads;
}

// Up to so many new tokens after cached ones, such as a draft, are computed as decode rows are.
inline constexpr int kShortChunk = 32;

}  // namespace sardine::kernels::gpu
