// FP8 arithmetic. The tensor cores sum the products of one kFp8Group of codes, from zero. That sum
// is then scaled and added in f32, because they keep fewer bits than f32 has.
//
// The weights stay in their bands, where a lane has inputs 2t, 2t + 1, 2t + 8 and 2t + 9 of
// each 16. An 8-bit step wants 4t to 4t + 3 there. A sum does not care which k an input takes, so
// the inputs are put in the weights' order as they are rounded.
#pragma once

#include "kernels/cuda/quantized_tile.cuh"

namespace sardine::kernels::gpu::matmul {

// Of one band: the codes of a kFp8Group, and their scales.
inline constexpr int kFp8BandBytes = kBandRows * kFp8Group;
inline constexpr int kMostFp8SpanBytes = kBandRows * sizeof(float);

// A lane's share of those.
struct Fp8Band {
  static constexpr int kSteps = kFp8Group / kQuantizedGroup;

  uint4 steps[kSteps];  // The first operand of each.
  float2 scales;        // Of the lane's two rows.

  __device__ __forceinline__ void Read(const BandShape& shape, std::byte* codes, std::byte* span) {
    constexpr uint32_t kEvenBytes = 0x6420;
    constexpr uint32_t kOddBytes = 0x7531;
    SARDINE_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const uint4 own = Load(As<uint4>(codes) + i * kWarpSize + Lane());
      steps[i] = {__byte_perm(own.x, own.y, kEvenBytes), __byte_perm(own.x, own.y, kOddBytes),
                  __byte_perm(own.z, own.w, kEvenBytes), __byte_perm(own.z, own.w, kOddBytes)};
    }
    scales = LoadFactorPair(shape.coding.scale_type, span + shape.ScaleAt(Lane() / 4 * 2, 0));
  }

  // For four sums in mma's layout, of two tokens with these scales.
  __device__ __forceinline__ void Promote(const float* terms, float2 of_tokens, float* sums) const {
    SARDINE_UNROLL
    for (int n = 0; n < 4; ++n) {
      const float scale = (n < 2 ? scales.x : scales.y) * (n % 2 == 0 ? of_tokens.x : of_tokens.y);
      sums[n] = fmaf(terms[n], scale, sums[n]);
    }
  }
};

}  // namespace sardine::kernels::gpu::matmul
