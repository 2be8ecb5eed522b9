// What nvcc adds to C++: qualifiers, built-in variables and functions, and typed launches.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "cuda_runtime_api.h"
#include "tests/emulator/instructions.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,google-global-names-in-headers)

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

using sardine::emulator::blockDim;
using sardine::emulator::blockIdx;
using sardine::emulator::gridDim;
using sardine::emulator::threadIdx;
using std::isfinite;
using std::isnan;

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __fdividef(float a, float b) { return a / b; }

// Each of the selector's four low digits picks one of the eight bytes.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}

inline void __syncthreads(sardine::emulator::Site site = {}) { sardine::emulator::Barrier(site); }

inline uint32_t __shfl_xor_sync(uint32_t lanes, uint32_t value, int distance,
                                sardine::emulator::Site site = {}) {
  return sardine::emulator::ShuffleXor(lanes, value, distance, site);
}

inline int __any_sync(uint32_t lanes, bool value, sardine::emulator::Site site = {}) {
  return sardine::emulator::AnyLane(lanes, value, site) ? 1 : 0;
}

inline int atomicAdd(int* at, int value) {
  int& word = sardine::emulator::AtomicWord(at);
  return (word += value) - value;
}

inline void atomicOr(int* at, int value) { sardine::emulator::AtomicWord(at) |= value; }

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-global-names-in-headers)

namespace sardine::emulator {

cudaError_t AllowSharedBytes(const void* kernel, int bytes);
cudaError_t LaunchKernel(const void* kernel, const cudaLaunchConfig_t& config,
                         std::function<void()> body);

}  // namespace sardine::emulator

template <typename... Args>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Args...), cudaFuncAttribute /*only*/, int bytes) {
  return sardine::emulator::AllowSharedBytes(reinterpret_cast<const void*>(kernel), bytes);
}

// The arguments are copied now, as CUDA does.
template <typename... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args...),
                               std::type_identity_t<Args>... args) {
  static_assert((std::is_trivially_copyable_v<Args> && ...) && (sizeof(Args) + ... + 0) <= 4096);
  return sardine::emulator::LaunchKernel(reinterpret_cast<const void*>(kernel), *config,
                                         [=] { kernel(args...); });
}
