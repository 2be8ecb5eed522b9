// Stands in for the product's file of this name, which says what each of these does.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstring>

#include "kernels/base/dtype.h"

#define SARDINE_UNROLL
#define SARDINE_UNROLL_8
#define SARDINE_KEEP_LOOP

namespace sardine::gpu {

inline std::byte* SharedMemory() { return emulator::SharedBase(); }

template <typename T>
T Load(const T* from) {
  T value;
  std::memcpy(static_cast<void*>(&value),
              emulator::Readable(static_cast<const void*>(from), sizeof(T), alignof(T)), sizeof(T));
  return value;
}

template <typename T>
void Store(T* to, const T& value) {
  std::memcpy(emulator::Writable(to, sizeof(T), alignof(T)), &value, sizeof(T));
}

using emulator::CommitCopies;
using emulator::WidenF16;

inline void CopyAsync(void* shared, const void* global, bool valid) {
  emulator::CopyAsync(shared, global, 16, valid);
}

inline void CopyWordAsync(void* shared, const void* global, bool valid) {
  emulator::CopyAsync(shared, global, 4, valid);
}

template <int Pending>
void WaitForCopies(emulator::Site site = {}) {
  emulator::WaitForCopies(Pending, site);
}

template <bool Transposed = false>
uint4 LoadMatrices(const void* row, emulator::Site site = {}) {
  return std::bit_cast<uint4>(emulator::LoadMatrices(row, Transposed, site));
}

template <DType Type>
void Mma(uint4 a, uint32_t b0, uint32_t b1, float (&c)[4], emulator::Site site = {}) {
  emulator::Mma(Type, {{a.x, a.y, a.z, a.w}, {b0, b1}, c}, site);
}

template <DType Type>
uint32_t Pack(float first, float second) {
  const std::array<float, 2> pair = {first, second};
  uint32_t bits = 0;
  Narrow(pair.data(), 2, Type, &bits);
  return bits;
}

template <DType Type>
float WidenHalf(uint32_t pair, int half) {
  const auto bits = static_cast<uint16_t>(pair >> 16 * half);
  return Type == DType::kBf16 ? std::bit_cast<float>(uint32_t{bits} << 16) : WidenF16(bits);
}

template <DType Type>
uint32_t AddPairs(uint32_t a, uint32_t b) {
  return Pack<Type>(WidenHalf<Type>(a, 0) + WidenHalf<Type>(b, 0),
                    WidenHalf<Type>(a, 1) + WidenHalf<Type>(b, 1));
}

inline uint32_t MultiplyF16Pairs(uint32_t a, uint32_t b) {
  constexpr DType kType = DType::kF16;
  return Pack<kType>(WidenHalf<kType>(a, 0) * WidenHalf<kType>(b, 0),
                     WidenHalf<kType>(a, 1) * WidenHalf<kType>(b, 1));
}

inline float Exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace sardine::gpu
