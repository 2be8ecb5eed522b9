#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/arena.h"
#include "base/integers.h"
#include "base/thread_pool.h"
#include "kernels/cpu/simd/packed_matrix.h"

namespace sardine::kernels::cpu {

// The part of a term's up matrix that lies within a gate, or within the other rows. It is
// [vector of outputs][rank][lanes]. Vectors start at multiples of `lanes`, wherever the term does.
struct PackedTerm {
  int half = 0;  // 1 for the up projection of a gated matrix.
  Range outputs;
  Range ranks;  // Among the site's.
  const std::byte* up = nullptr;

  // Those of its outputs that some panels of a matrix compute.
  Range OutputsIn(const PackedMatrix& matrix, Range panels) const {
    const bool has_half = matrix.gated || matrix.multiplies == (half == 1);
    return has_half ? outputs.Intersect(matrix.OutputsOf(panels)) : Range();
  }
};

// The terms' down matrices are one, with their ranks side by side, in panels of `lanes` ranks:
// [panel][input][rank]. The last panel may be narrower, and a whole vector may still be read there.
//
// In f16 each row of a down matrix, and each column of an up matrix, is divided by a power of two
// that brings it into range. `scales` has their product for each rank.
struct PackedSite {
  int inputs = 0;
  int outputs = 0;
  int ranks = 0;
  int lanes = 0;
  DType dtype = DType::kF32;
  const float* scales = nullptr;
  const std::byte* down = nullptr;
  std::vector<PackedTerm> terms;

  int panels() const { return CeilDiv(ranks, lanes); }
  int64_t DownBytes() const { return int64_t{ranks} * inputs * SizeOf(dtype); }
  int64_t VectorBytes(const PackedTerm& term) const {
    return int64_t{term.ranks.size()} * lanes * SizeOf(dtype);
  }
  // Of the vector that has this output.
  const std::byte* UpAt(const PackedTerm& term, int output) const {
    return term.up + (output / lanes - term.outputs.begin / lanes) * VectorBytes(term);
  }
};

// What LoadAdapter gives.
struct PackedAdapter : Adapter {
  std::vector<PackedSite> sites;

  // Null where it has no term.
  const PackedSite* At(int site) const {
    return site < std::ssize(sites) && sites[site].ranks > 0 ? &sites[site] : nullptr;
  }
};

absl::StatusOr<PackedAdapter> PackAdapter(const AdapterSource& source, int lanes,
                                          Arena::Lease& memory, ThreadPool& pool);

}  // namespace sardine::kernels::cpu
