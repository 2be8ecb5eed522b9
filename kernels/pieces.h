// A matrix whose rows are in several forms is held, and multiplied, as a piece for each.
#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"

namespace sardine::kernels {

struct Piece {
  // Its weights have no parts. They are coded, or else its quantization is none or int16. Its
  // `whole_rows` are always set, to those of all the pieces on all the shards.
  MatrixSource source;
  int first_output = 0;
  // An up projection that is in another form than its gate multiplies what the gate has written.
  bool multiplies = false;

  // What a backend takes for it, less its padding.
  int64_t HeldBytes() const;
};

// In the order in which they are to be computed.
std::vector<Piece> PiecesOf(const MatrixSource& source);

// Tensors of one width, each below the one before. Plain ones must all have one type.
TensorSource Stacked(std::span<const TensorSource> tensors);

// Some rows of a tensor without parts.
TensorSource Sliced(TensorSource tensor, int64_t first, int64_t rows);

// Row `row` of a tensor without parts, in f32.
absl::Status ReadWidened(const TensorSource& tensor, int64_t row, std::span<float> out);

}  // namespace sardine::kernels
