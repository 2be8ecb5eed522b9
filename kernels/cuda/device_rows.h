#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.h"
#include "kernels/batch.h"
#include "kernels/cuda/attention_shapes.h"
#include "kernels/cuda/step.h"
#include "kernels/dtype.h"

namespace sardine::kernels::gpu {

// Rows start at multiples of 16 bytes, which is what cp.async copies. The elements between a row's
// width and its pitch are always zero.
constexpr int PitchOf(int width) { return RoundUp(width, 8); }

// Activations or weights, without their count.
struct DeviceRows {
  std::byte* data = nullptr;
  int32_t width = 0;
  DType dtype = DType::kF32;

  // T must have the size of an element.
  template <typename T>
  SARDINE_HOST_DEVICE T* Row(int64_t row) const {
    return reinterpret_cast<T*>(data) + row * PitchOf(width);
  }
  bool operator==(const DeviceRows&) const = default;
};

constexpr bool HasScales(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kScaled16; }

// What one KV head has of a page, in units of 16 bits, starts with the elements. They are [keys,
// values][slot][dim], or in int8 [slot][key, value][dim], which is copied just as the keys are in
// 16 bits. A latent has only keys.
constexpr int ElementsSize(DType dtype, int dim) {
  return kPageTokens * dim * (dtype == DType::kInt8 || dim == kLatentDim ? 1 : 2);
}

// Any scales follow, as [keys, values][slot]: f32 for int8, and int32 exponents for scaled16.
constexpr int HeadPageSize(DType dtype, int dim) {
  return ElementsSize(dtype, dim) + (HasScales(dtype) ? 4 * kPageTokens : 0);
}

// One layer of the KV pool, which is [page][layer][KV head].
struct DeviceKv {
  uint16_t* data = nullptr;  // At this layer of page 0.
  int32_t page_size = 0;     // In units of 16 bits.
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  DType dtype = DType::kF16;
  int32_t latent = 0;

  constexpr int Dim() const { return KernelDim(head_dim, latent); }
  constexpr int ValueSize() const { return latent > 0 ? latent : head_dim; }

  // In 16 bits, the values start at slot kPageTokens.
  constexpr uint16_t* Key(int64_t page, int head, int slot, int dim) const {
    return data + page * page_size + (head * HeadPageSize(dtype, dim) + slot * dim);
  }
  bool operator==(const DeviceKv&) const = default;
};

}  // namespace sardine::kernels::gpu
