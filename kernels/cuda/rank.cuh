// One order for the logits of tokens and those of experts.
#pragma once

#include "kernels/cuda/elements.cuh"

namespace sardine::kernels::gpu {

// A logit and its index as one number, which is larger for the higher logit and then for the lower
// index. No two indices tie, even with logits that are NaN, and 0 is below them all.
using Rank = uint64_t;

__device__ __forceinline__ Rank RankOf(float logit, int index) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);  // -0 ties with 0.
  const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 0x80000000;
  return Rank{ordered} << 32 | ~static_cast<uint32_t>(index);
}

__device__ __forceinline__ int IndexOf(Rank rank) { return static_cast<int>(~rank & 0xFFFFFFFF); }

__device__ __forceinline__ float LogitOf(Rank rank) {
  const auto ordered = static_cast<uint32_t>(rank >> 32);
  return __uint_as_float(ordered >> 31 != 0 ? ordered & 0x7FFFFFFF : ~ordered);
}

struct Better {
  __device__ Rank operator()(Rank a, Rank b) const { return a > b ? a : b; }
};

}  // namespace sardine::kernels::gpu
