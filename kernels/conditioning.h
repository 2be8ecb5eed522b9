// What a sequence's answer depends on besides its tokens. It passes through the scheduler and the
// batch to the model, and no backend reads it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/band.h"

namespace sardine::kernels {

struct Adapter;

// A run of a prompt's positions that take given vectors in place of their tokens' embeddings. It is
// one view of a picture.
struct Inset {
  int32_t start = 0;
  int32_t rows = 0;  // Its tokens form this grid, line by line.
  int32_t columns = 0;
  std::string key;  // Equal only for equal vectors under the same weights.
  // [tokens][depth][hidden]. The first of a token's vectors is its embedding, and vector i + 1 is
  // added to the result of layer i.
  std::shared_ptr<const float> vectors;
  int32_t depth = 1;

  Range positions() const { return {start, start + rows * columns}; }
};

struct Conditioning {
  // Names the weights and the adapter together. Sequences share pages only if it is equal.
  uint64_t variant = 0;
  std::shared_ptr<void> weights;  // For whoever runs the steps, if it has several versions.
  std::shared_ptr<const Adapter> adapter;  // Null for none.
  std::vector<Inset> insets;               // By rising position.

  // The inset that has `position`, or else the first after it, or else null.
  const Inset* InsetFrom(int32_t position) const {
    const auto end_of = [](const Inset& inset) { return inset.positions().end; };
    const auto found = std::ranges::upper_bound(insets, position, {}, end_of);
    return found == insets.end() ? nullptr : &*found;
  }
};

}  // namespace sardine::kernels
