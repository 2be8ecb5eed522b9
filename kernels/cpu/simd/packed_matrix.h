#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/integers.h"
#include "base/node_memory.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/integer/panel.h"

namespace sardine::kernels::cpu {

// Rounds a row of weights as kernels/int16.h says. `values` has room for whole blocks.
using RoundInt16Row = void (*)(DType dtype, const std::byte* row, int size, int16_t* values,
                               float* scales);

// Of a whole block of a panel, with its scales.
constexpr int64_t Int16BlockBytes(int lanes) { return 2 * lanes * Int16Bytes(kInt16Block); }

// Weights in panels, in their stored type: [panel][input][2 * lanes]. A panel is two vectors wide,
// and a lane is one output, so a product reads each panel once from start to end and never sums
// across lanes. In a gated matrix the first vector is the gate and the second its up projection.
//
// In bf16 the two vectors are interleaved, so that a 32-bit word holds one element of each, and
// widening takes one shift or one mask. Outputs past the last are zero.
//
// In int16 a panel is [block][pair of inputs][2 * lanes][2]. Each block, of which the last may be
// short, is followed by its scales, laid out as one input is in bf16.
//
// Coded weights have the same panels, laid out within as integer/panel.h says.
struct PackedMatrix : Matrix {
  enum class Form : uint8_t { kPlain, kInt16, kIntegerCodes, kFp8Codes };

  Form form = Form::kPlain;
  DType dtype = DType::kF32;  // As plain weights were given.
  Coding coding;
  std::span<const int32_t> order;
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;
  int first_output = 0;  // These two are as in a Piece.
  bool multiplies = false;
  int lanes = 0;
  int panels = 0;
  const std::byte* data = nullptr;
  const float* bias = nullptr;  // [panel][2 * lanes], never interleaved. Null for none.

  int OutputsPerPanel() const { return gated ? lanes : 2 * lanes; }
  // As the whole matrix counts them.
  Range OutputsOf(Range own) const {
    return Range{own.begin * OutputsPerPanel(), own.end * OutputsPerPanel()}
        .Intersect({0, outputs})
        .From(-first_output);
  }
  bool in_int16() const { return form == Form::kInt16; }
  bool in_groups() const { return form == Form::kIntegerCodes; }
  bool coded() const { return form >= Form::kIntegerCodes; }
  PanelShape CodedShape() const { return {coding, lanes, CeilDiv(inputs, kQuantizedGroup)}; }
  int64_t PanelBytes() const {
    if (coded()) return CodedShape().Bytes();
    return 2 * lanes * (in_int16() ? Int16Bytes(inputs) : int64_t{inputs} * SizeOf(dtype));
  }
};

// A piece's panels are divided among the pool's NUMA nodes as they are among its threads. Each
// node's part is a matrix of its own, which may have no panels.
struct PackedPiece {
  std::vector<PackedMatrix> parts;
  int panels = 0;

  // The parts differ only in their outputs.
  const PackedMatrix& form() const { return parts.front(); }
};

// What LoadMatrix gives.
struct PackedPieces : Matrix {
  std::vector<PackedPiece> pieces;
};

// Reads and repacks a few panels at a time, so the weights are never in memory twice.
absl::StatusOr<PackedPieces> PackMatrix(const MatrixSource& source, int lanes, RoundInt16Row round,
                                        NodeMemory::Lease& memory, ThreadPool& pool);

// One row of the weights, as they are held. It lets a tied output head serve as the embedding
// table.
void UnpackRow(const PackedPiece& piece, int row, float* out);

}  // namespace sardine::kernels::cpu
