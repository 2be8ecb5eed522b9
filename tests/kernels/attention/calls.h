// Calls of the attention library that own their tensors, made by hand or at random.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <vector>

#include "kernels/attention/dispatcher.h"

namespace sardine::kernels::attention {

class OwnedCall {
 public:
  OwnedCall() = default;
  OwnedCall(OwnedCall&&) noexcept = default;

  AttentionInputs in;

  // `values` are rounded to `dtype`, which is not fp8. Each tensor is an allocation of its exact
  // size, so that AddressSanitizer sees a read past its end.
  Tensor Hold(DType dtype, plan::Shape shape, const std::vector<float>& values);
  Tensor Hold(HostTensor tensor) { return held_.emplace_back(std::move(tensor)).View(); }
  // In (-1, 1), or a little beyond for fp8.
  static HostTensor Random(DType dtype, plan::Shape shape, uint64_t seed);

  // Sets q, k and v to random ones.
  OwnedCall& Operands(DType dtype, const plan::Shape& q, const plan::Shape& k);

  // Moves the queries, keys and values into larger tensors of NaN, with the heads before the rows
  // or after them.
  void Spread(uint32_t seed);

 private:
  std::deque<HostTensor> held_;
};

std::vector<float> Floats(const HostTensor& tensor);

// A mix of any features, layouts and types. Rows of k and v that hold no key are NaN.
OwnedCall RandomCall(uint32_t seed, Device device);

// Whether `attention` agrees with the reference kernel, as closely as the types allow.
testing::AssertionResult MatchesReference(Attention& attention, const AttentionInputs& inputs);

inline std::unique_ptr<Attention> OpenAttention(const DispatcherOptions& options = {}) {
  return MakeDispatcher(options).value();
}

}  // namespace sardine::kernels::attention
