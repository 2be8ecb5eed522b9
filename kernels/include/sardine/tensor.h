// Tensors are dense and row-major unless they have strides, and their data is aligned to the size
// of an element.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sardine/types.h"

namespace sardine {

// A view of the caller's memory. One that is default-constructed stands for an absent argument.
template <typename Byte>
struct TensorView {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::span<Byte> data;
  Device device = Device::kCpu;  // Where `data` is.
  // In elements, for queries, keys and values that are read in place from a larger tensor. `data`
  // then runs from the first element to the last. None is negative, and the last is 1. The
  // dimensions before the heads must merge into at most two, as those of rank 4 always do.
  std::vector<int64_t> strides;

  bool absent() const { return shape.empty() && data.empty(); }
};

using Tensor = TensorView<const std::byte>;
using MutableTensor = TensorView<std::byte>;

// A tensor that owns its memory.
struct HostTensor {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<std::byte> data;

  Tensor View() const { return {dtype, shape, data}; }
  MutableTensor MutableView() { return {dtype, shape, data}; }
};

}  // namespace sardine
