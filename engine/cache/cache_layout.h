// How a model's layers share the KV cache.
//
// Layers that keep the same positions are a group: `full` keeps them all, and a `window` group only
// those that its layers can still see. All groups draw on one pool of equal blocks, so memory moves
// between them on demand. A block holds kPageTokens positions of as many layers as fit, and a
// group's page is as many blocks as its layers fill. Each of those is listed in a page table of its
// own. In a model with no sliding layer a page is one block. Recurrent layers are the `state`
// group, which takes a fixed number of blocks for each sequence, and for each snapshot.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/band.h"

namespace sardine::cache {

struct CacheGroup {
  int32_t lookback = kernels::Band::kUnbounded;  // How many positions before its own a row sees.
  int32_t blocks = 1;                            // In a page.

  // The first page that the rows from `position` on can see.
  int32_t FirstPage(int32_t position) const;
  // The most pages that a sequence holds while it computes `rows` rows in one step.
  int64_t MostPages(int32_t rows) const;

  bool operator==(const CacheGroup&) const = default;
};

// Which of a batch's page tables lists a layer's blocks.
struct LayerTable {
  int table = 0;
  int first_of_group = 0;

  bool operator==(const LayerTable&) const = default;
};

// Its own, and the snapshot that it starts from.
inline constexpr int kStatesOfSequence = 2;

struct CacheLayout {
  // The first is `full`, whose pages have no blocks if every layer slides. The page tables are in
  // this order too.
  std::vector<CacheGroup> groups = {{}};
  std::vector<LayerTable> layers;  // If it is empty, all have table 0.
  int32_t state_blocks = 0;

  // For a page of every group. It is also the number of page tables.
  int32_t BlocksPerPage() const;
  // How many positions take as much room as a state.
  int64_t PositionsOfState() const;
  // The most that one sequence of `tokens` holds, if it is computed `rows` at a time.
  int64_t BlocksFor(int64_t tokens, int32_t rows) const;
};

// `masks` has those of the layers that keep keys. A window that hides nothing within `context`
// tokens counts as none. Unless the layers are alike, `sizes` has the room that each takes, in any
// unit.
CacheLayout LayOutCache(std::span<const kernels::Band> masks, int64_t context,
                        std::vector<int64_t> sizes = {});

}  // namespace sardine::cache
