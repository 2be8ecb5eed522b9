// Reading and writing activations, and sums across threads.
#pragma once

#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/step.h"

namespace sardine::kernels::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

__device__ __forceinline__ int Thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int Threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int Lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int Warp() { return static_cast<int>(threadIdx.x / kWarpSize); }

template <typename T>
__device__ __forceinline__ T* As(void* pointer) {
  return static_cast<T*>(pointer);
}

__device__ __forceinline__ int CountOf(const RowCount& rows, const StepData& step) {
  return rows.actual.offset < 0 ? rows.most : Load(rows.actual.In(step));
}

// These three take f16 or bf16.

__device__ __forceinline__ float Widen16(DType dtype, uint16_t bits) {
  return dtype == DType::kBf16 ? __uint_as_float(uint32_t{bits} << 16) : WidenF16(bits);
}

__device__ __forceinline__ float2 Unpack(DType dtype, uint32_t bits) {
  return {Widen16(dtype, bits & 0xFFFF), Widen16(dtype, bits >> 16)};
}

__device__ __forceinline__ uint32_t PackAs(DType dtype, float first, float second) {
  return dtype == DType::kBf16 ? Pack<DType::kBf16>(first, second)
                               : Pack<DType::kF16>(first, second);
}

__device__ __forceinline__ float LoadOne(const DeviceRows& rows, int row, int column) {
  if (rows.dtype == DType::kF32) return Load(rows.Row<float>(row) + column);
  return Widen16(rows.dtype, Load(rows.Row<uint16_t>(row) + column));
}

__device__ __forceinline__ void StoreOne(const DeviceRows& rows, int row, int column, float x) {
  if (rows.dtype == DType::kF32) {
    Store(rows.Row<float>(row) + column, x);
  } else {
    Store(rows.Row<uint16_t>(row) + column, static_cast<uint16_t>(PackAs(rows.dtype, x, 0)));
  }
}

// A pair starts at an even column within the width.

__device__ __forceinline__ float2 LoadPair(const DeviceRows& rows, int row, int column) {
  if (rows.dtype == DType::kF32) return Load(As<float2>(rows.Row<float>(row) + column));
  return Unpack(rows.dtype, Load(As<uint32_t>(rows.Row<uint16_t>(row) + column)));
}

__device__ __forceinline__ void StorePair(const DeviceRows& rows, int row, int column, float2 x) {
  if (column + 1 == rows.width) x.y = 0;
  if (rows.dtype == DType::kF32) {
    Store(As<float2>(rows.Row<float>(row) + column), x);
  } else {
    Store(As<uint32_t>(rows.Row<uint16_t>(row) + column), PackAs(rows.dtype, x.x, x.y));
  }
}

__device__ __forceinline__ float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

// GELU's approximation by tanh is x * Sigmoid(kGeluLinear * x + kGeluCubic * x^3).
inline constexpr float kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

struct Plus {
  template <typename T>
  __device__ T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the values of each `Lanes` neighbouring lanes, in a fixed order. All of them get the
// same bits, as long as `combine` commutes.
template <int Lanes = kWarpSize, typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, Combine combine) {
  static_assert(sizeof(T) % sizeof(uint32_t) == 0);
  SARDINE_UNROLL
  for (int distance = 1; distance < Lanes; distance *= 2) {
    uint32_t words[sizeof(T) / sizeof(uint32_t)];
    memcpy(words, &value, sizeof(T));
    SARDINE_UNROLL
    for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
    T other;
    memcpy(static_cast<void*>(&other), words, sizeof(T));
    value = combine(value, other);
  }
  return value;
}

// What ReduceBlock takes of the start of shared memory.
inline constexpr int kReduceBytes = kWarpSize * 32;

// The same over the block. T() must change nothing when it is combined.
template <typename T, typename Combine = Plus>
__device__ __forceinline__ T ReduceBlock(T value, Combine combine = {}) {
  static_assert(sizeof(T) * kWarpSize <= kReduceBytes);
  value = ReduceLanes(value, combine);
  if (Threads() == kWarpSize) return value;
  T* by_warp = As<T>(SharedMemory());
  if (Lane() == 0) Store(by_warp + Warp(), value);
  __syncthreads();
  value = Lane() < Threads() / kWarpSize ? Load(by_warp + Lane()) : T();
  __syncthreads();
  return ReduceLanes(value, combine);
}

}  // namespace sardine::kernels::gpu
