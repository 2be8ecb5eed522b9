#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/rowwise.h"

namespace sardine::gpu {
namespace {

constexpr int kHeadsPerBlock = 4;

// A block for each row. Its size fixes the order of a row's sums, and so depends on the width
// alone.
LaunchShape RowBlocks(const RowCount& rows, int width) {
  return {{rows.most, 1, 1}, std::min(1024, RoundUp(CeilDiv(width, 4), kWarpSize)), kReduceBytes};
}

__device__ __forceinline__ int Row() { return static_cast<int>(blockIdx.x); }

__global__ void __launch_bounds__(1024) CopyRowsKernel(CopyRowsArgs args, StepData step) {
  if (Row() >= CountOf(args.rows, step)) return;
  const int32_t source = Load(args.indices.In(step) + Row());
  for (int i = 2 * Thread(); i < args.out.width; i += 2 * Threads()) {
    StorePair(args.out, Row(), i, LoadPair(args.from, source, i));
  }
}

__global__ void __launch_bounds__(1024) RopeAnglesKernel(RopeAnglesArgs args, StepData step) {
  if (Row() >= CountOf(args.rows, step)) return;
  const auto position = static_cast<float>(Load(args.positions.In(step) + Row()));
  const int half = args.out.width / 2;
  for (int j = Thread(); j < half; j += Threads()) {
    const float angle = position * Load(args.frequencies + j);
    StoreOne(args.out, Row(), j, cosf(angle) * args.scale);
    StoreOne(args.out, Row(), half + j, sinf(angle) * args.scale);
  }
}

__device__ __forceinline__ float InverseRms(float squares, int size, float epsilon) {
  return 1 / sqrtf(squares / static_cast<float>(size) + epsilon);
}

__global__ void __launch_bounds__(1024) AddNormKernel(AddNormArgs args, StepData step) {
  if (Row() >= CountOf(args.rows, step)) return;
  const int width = args.residual.width;
  float squares = 0;
  for (int i = 2 * Thread(); i < width; i += 2 * Threads()) {
    float2 x = LoadPair(args.residual, Row(), i);
    if (args.delta.data != nullptr) {
      const float2 delta = LoadPair(args.delta, Row(), i);
      x = {x.x + delta.x, x.y + delta.y};
      StorePair(args.residual, Row(), i, x);
    }
    squares = fmaf(x.y, x.y, fmaf(x.x, x.x, squares));
  }
  const float scale = InverseRms(ReduceBlock(squares), width, args.epsilon);
  for (int i = 2 * Thread(); i < width; i += 2 * Threads()) {
    const float2 x = LoadPair(args.residual, Row(), i);
    const float2 weight = LoadPair(args.weight, 0, i);
    StorePair(args.out, Row(), i, {x.x * scale * weight.x, x.y * scale * weight.y});
  }
}

__device__ __forceinline__ uint16_t Narrow16(DType dtype, float x) {
  return static_cast<uint16_t>(PackAs(dtype, x, 0));
}

// One warp norms and rotates a head, adds `mark` to it, and writes it. `to` may be `from`.
__device__ __forceinline__ void Rotate(const RopeStoreArgs& args, const uint16_t* from,
                                       const float* norm, float mark, DType to_type, uint16_t* to) {
  const int half = args.kv.head_dim / 2;
  const auto pair = [&](int j) -> float2 {
    return {Widen16(args.qkv.dtype, Load(from + j)),
            Widen16(args.qkv.dtype, Load(from + half + j))};
  };
  float scale = 1;
  if (norm != nullptr) {
    float squares = 0;
    for (int j = Lane(); j < half; j += kWarpSize) {
      const float2 x = pair(j);
      squares = fmaf(x.y, x.y, fmaf(x.x, x.x, squares));
    }
    scale = InverseRms(ReduceLanes(squares, Plus()), 2 * half, args.epsilon);
  }
  const float* angles = args.angles.Row<float>(Row());
  for (int j = Lane(); j < half; j += kWarpSize) {
    float2 x = pair(j);
    if (norm != nullptr) x = {x.x * scale * Load(norm + j), x.y * scale * Load(norm + half + j)};
    const float cos = Load(angles + j);
    const float sin = Load(angles + half + j);
    Store(to + j, Narrow16(to_type, fmaf(-x.y, sin, x.x * cos) + mark));
    Store(to + half + j, Narrow16(to_type, fmaf(x.x, sin, x.y * cos) + mark));
  }
}

// A warp for each query head and each KV head.
__global__ void RopeStoreKernel(RopeStoreArgs args, StepData step) {
  const DeviceKv& kv = args.kv;
  const int heads = args.qkv.width / kv.head_dim - 2 * kv.kv_heads;
  const int head = static_cast<int>(blockIdx.y) * kHeadsPerBlock + Warp();
  if (Row() >= CountOf(args.rows, step) || head >= heads + kv.kv_heads) return;
  uint16_t* from = args.qkv.Row<uint16_t>(Row()) + head * kv.head_dim;
  if (head < heads) return Rotate(args, from, args.q_norm, 0, args.qkv.dtype, from);

  const int dim = KernelDim(kv.head_dim);
  const int slot = Load(args.positions.In(step) + Row()) % kPageTokens;
  uint16_t* key = kv.Key(Load(args.pages.In(step) + Row()), head - heads, slot, dim);
  // A value that is not finite would reach the rows that do not see it too, as 0 times NaN. So it
  // is stored as zero, and its key as NaN, which the mask does hide.
  bool overflows = false;
  for (int d = Lane(); d < dim; d += kWarpSize) {
    uint16_t value = 0;
    if (d < kv.head_dim) {
      const uint16_t given = Load(from + kv.kv_heads * kv.head_dim + d);
      value = Narrow16(kv.dtype, Widen16(args.qkv.dtype, given));
    } else {
      Store(key + d, value);
    }
    if (!isfinite(Widen16(kv.dtype, value))) {
      overflows = true;
      value = 0;
    }
    Store(key + kPageTokens * dim + d, value);
  }
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  Rotate(args, from, args.k_norm, __any_sync(kAllLanes, overflows) != 0 ? kNan : 0, kv.dtype, key);
}

}  // namespace

LaunchPtr CopyRows(const CopyRowsArgs& args) {
  return MakeLaunch(CopyRowsKernel, RowBlocks(args.rows, args.out.width), args);
}

LaunchPtr RopeAngles(const RopeAnglesArgs& args) {
  return MakeLaunch(RopeAnglesKernel, RowBlocks(args.rows, 2 * args.out.width), args);
}

LaunchPtr AddNorm(const AddNormArgs& args) {
  return MakeLaunch(AddNormKernel, RowBlocks(args.rows, args.out.width), args);
}

LaunchPtr RopeStore(const RopeStoreArgs& args) {
  const int warps = args.qkv.width / args.kv.head_dim - args.kv.kv_heads;
  return MakeLaunch(
      RopeStoreKernel,
      {{args.rows.most, CeilDiv(warps, kHeadsPerBlock), 1}, kHeadsPerBlock * kWarpSize}, args);
}

}  // namespace sardine::gpu
