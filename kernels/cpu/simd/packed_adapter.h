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
//
// In int16 a vector is [block][pair of ranks][lanes][2], and each block is followed by its scales
// in bf16.
struct PackedTerm {
  int half = 0;  // 1 for the up projection of a gated matrix.
  Range outputs;
  Range ranks;          // Among the site's.
  int first_block = 0;  // Among its `low_blocks`.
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
// In int16 it is [panel][pair of inputs][rank][2], after f32 scales as [panel][block][lanes]. A
// term's ranks are rounded together on their way up, so they should weigh alike: each column of an
// up matrix is divided by a power of two near its largest element, which these scales make up for.
struct PackedSite {
  int inputs = 0;
  int outputs = 0;
  int ranks = 0;
  int lanes = 0;
  bool in_int16 = false;
  const std::byte* down = nullptr;
  std::vector<PackedTerm> terms;
  std::vector<Range> low_blocks;  // In int16, the ranks that are rounded together.

  int panels() const { return CeilDiv(ranks, lanes); }
  int blocks() const { return CeilDiv(inputs, kInt16Block); }
  // Where the weights of a panel start in `down`, by its first rank.
  int64_t DownAt(int64_t rank) const {
    if (!in_int16) return rank * inputs * 4;
    return (int64_t{panels()} * blocks() * lanes + rank * CeilDiv(inputs, 2)) * 4;
  }
  int64_t DownBytes() const { return DownAt(ranks); }

  int64_t VectorBytes(const PackedTerm& term) const {
    return lanes * (in_int16 ? Int16Bytes(term.ranks.size()) : int64_t{4} * term.ranks.size());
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
                                          RoundInt16Row round, Arena::Lease& memory,
                                          ThreadPool& pool);

}  // namespace sardine::kernels::cpu
