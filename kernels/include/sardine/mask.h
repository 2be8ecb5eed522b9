// Where sequences lie, and which keys a query sees. A mask is a rule within one sequence, so no
// query ever sees another sequence's keys.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "sardine/tensor.h"

namespace sardine {

// Tensors are [..., heads, size], and a row is one index into all the leading dimensions together.
// With nothing set, a tensor of rank 3 is one sequence, and any other is one for each index of its
// first dimension.
struct Layout {
  // Sequence b has the query rows from cu_seqlens_q[b] up to cu_seqlens_q[b + 1]. The offsets start
  // at 0, never fall, and end within the tensor.
  std::vector<int32_t> cu_seqlens_q;

  // Key j of sequence b is in the row that the first line that applies gives:
  //
  //   paged    page_table[b][i / page_size] * page_size + i % page_size, with i = key_starts[b] + j
  //   gappy    key_starts[b] + j
  //   packed   cu_seqlens_k[b] + j
  //   padded   b * (rows / sequences) + j, if key_lengths is set or cu_seqlens_q is not
  //   else     the row of query j
  std::vector<int32_t> cu_seqlens_k;
  std::vector<int32_t> key_starts;  // Optional for paged keys.
  std::vector<int32_t> page_table;  // [sequences][width]. Entries that hold no key may be anything.
  int32_t page_size = 0;
  // How many keys each sequence uses. Paged and gappy keys need it.
  std::vector<int32_t> key_lengths;

  bool operator==(const Layout&) const = default;
};

// Query i of Lq, over Lk keys, is at position p = i + offset on the key axis.
enum class Causal {
  kNone,         // The offset, for windows and ALiBi, is Mask::offsets or else Lk - Lq.
  kTopLeft,      // 0
  kBottomRight,  // Lk - Lq
  kDontCare,     // 0, and it is an error if Lq and Lk differ in any sequence.
  kOffsets,      // Mask::offsets
};

// One axis of neighborhood attention, as in NATTEN.
struct NeighborhoodAxis {
  int32_t kernel = -1;  // From 2 to extent / dilation, or -1 for the whole axis.
  int32_t stride = 1;
  int32_t dilation = 1;
  bool causal = false;
  int32_t extent = 0;  // 0 takes it from q, which is then [batch, extents..., heads, size].

  bool operator==(const NeighborhoodAxis&) const = default;
};

// The forward lists of a BlockMask of PyTorch's flex attention, under the same names.
struct TileLists {
  int32_t tile_queries = 128;
  int32_t tile_keys = 128;
  // Of the indices: [sequences or 1, heads or 1, tile rows, columns]. The counts lack the last.
  std::array<int32_t, 4> shape = {};
  // The partial tiles of each tile row. Only the first kv_num_blocks of its indices count.
  std::vector<int32_t> kv_num_blocks;
  std::vector<int32_t> kv_indices;
  // The full tiles, likewise. Both may be empty.
  std::vector<int32_t> full_kv_num_blocks;
  std::vector<int32_t> full_kv_indices;

  bool operator==(const TileLists&) const = default;
};

// Key j is visible if every rule that is set allows it. With none, all keys are.
struct Mask {
  Causal causal = Causal::kNone;  // Any but kNone means j <= p.
  std::vector<int32_t> offsets;   // One for each sequence, or one for all.
  std::optional<int32_t> left;    // j >= p - left
  std::optional<int32_t> right;   // j <= p + right
  int32_t window = 0;             // For causal masks, left = window - 1. 0 or less is none.
  int32_t chunk = 0;              // floor(j / chunk) = floor(p / chunk). 0 is none.
  int32_t sink_tokens = 0;        // The keys before this one are exempt from `left` and `window`.

  // Booleans, true for visible, that broadcast to [sequences, heads, longest Lq, longest Lk].
  Tensor dense;
  // Only the listed tiles are visible. `dense` is then read in the partial ones alone. Tiles count
  // from each sequence's start, so a pack's exported lists go with the padded batch and no layout.
  std::optional<TileLists> tiles;

  // One to three axes, or one that stands for all of q's. It goes with no other rule.
  std::vector<NeighborhoodAxis> neighborhood;
};

}  // namespace sardine
