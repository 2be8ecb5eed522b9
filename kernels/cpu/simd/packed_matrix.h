#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "base/integers.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/integer/panel.h"

namespace sardine::kernels::cpu {

// Weights in panels, in their stored type: [panel][input][2 * lanes]. A panel is two vectors wide,
// and a lane is one output, so a product reads each panel once from start to end and never sums
// across lanes. In a gated matrix the first vector is the gate and the second its up projection.
//
// In bf16 the two vectors are interleaved, so that a 32-bit word holds one element of each, and
// widening takes one shift or one mask. Outputs past the last are zero.
//
// Quantized weights have the same panels, laid out within as integer/panel.h says.
struct PackedMatrix : Matrix {
  DType dtype = DType::kF32;
  Quantization quantization = Quantization::kNone;
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;
  int lanes = 0;
  int panels = 0;
  const std::byte* data = nullptr;
  const float* bias = nullptr;  // [panel][2 * lanes], never interleaved. Null for none.

  int OutputsPerPanel() const { return gated ? lanes : 2 * lanes; }
  bool quantized() const { return quantization != Quantization::kNone; }
  PanelShape QuantizedShape() const {
    return {quantization, lanes, CeilDiv(inputs, kQuantizedGroup)};
  }
  int64_t PanelBytes() const {
    return quantized() ? QuantizedShape().Bytes() : int64_t{inputs} * 2 * lanes * SizeOf(dtype);
  }
};

// Reads and repacks a few panels at a time, so the weights are never in memory twice.
absl::StatusOr<PackedMatrix> PackMatrix(const MatrixSource& source, int lanes, Arena::Lease& memory,
                                        ThreadPool& pool);

// One row of the weights, as they are held. It lets a tied output head serve as the embedding
// table.
void UnpackRow(const PackedMatrix& matrix, int row, float* out);

}  // namespace sardine::kernels::cpu
