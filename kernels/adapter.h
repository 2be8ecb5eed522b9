// Low-rank adapters. For the rows of a sequence that has one, a product becomes W x + bias + U (D
// x), before its activation and its gate. The base's weights never change, so a step can mix
// adapters.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/quantize.h"

namespace sardine::kernels {

// A model numbers the matrices that an adapter may add to. Other weights of the same model get the
// same numbers, so an adapter outlasts them.
inline constexpr int kNoSite = -1;

inline constexpr int kMaxRank = 512;
inline constexpr int kMaxTerms = 8;  // At one site.

struct AdapterSource {
  // What one module adds to a run of a matrix's rows.
  struct Term {
    // As MatrixSource counts them. The run may span a gate and its up projection.
    int first_row = 0;
    int rows = 0;
    int rank = 0;
    std::vector<float> down;  // [rank, inputs]
    std::vector<float> up;    // [rows, rank], with the adapter's scale in it.
    // If it is a shard's rows of a term, the largest magnitude in each column of the whole `up`.
    std::vector<float> largest = {};
  };

  struct Site {
    int inputs = 0;
    int rows = 0;  // These two are the matrix's.
    bool gated = false;
    std::vector<Term> terms;  // By rising row, with no overlap. None leaves the matrix as it is.
  };

  std::vector<Site> sites;
  // With kInt16 a backend may hold the terms in 16 bits, no less exactly than f16. It is never a
  // coarser form. A GPU always holds them in its operand type.
  Quantization quantization = Quantization::kNone;
};

// A loaded adapter, in a layout that is the backend's own.
struct Adapter {
  int64_t bytes = 0;  // That it takes.
};

}  // namespace sardine::kernels
