#pragma once

#include "kernels/cuda/attention.h"

namespace sardine::kernels::gpu {

// At every head size. Decode has as many as in the portable kernel.
inline constexpr int kHopperPrefillRows = 128;

// The two kernels give other bits, so this must follow from the layer alone. Nor may it look at the
// numbers of heads, of which a shard has only some.
constexpr bool SuitsHopper(const AttentionArgs& layer) {
  return layer.kv.Dim() <= kMaxHeadDim && layer.kv.dtype != DType::kInt8 &&
         layer.distance_bias.data == nullptr;
}

// As Attend, for sm_90 and a layer that suits it. It does not write `lse`.
LaunchPtr AttendOnHopper(const AttentionArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
