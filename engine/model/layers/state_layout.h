#pragma once

#include <cstdint>
#include <map>

#include "kernels/backend.h"

namespace sardine::model {

// Where each recurrent operation of a model has its tiles in a sequence's state. Tiles of one size
// form a list, which starts on a block of its own.
class StateLayout {
 public:
  struct Place {
    int32_t lines = 0;
    int32_t first = 0;  // In the list.
  };

  Place Add(int lines, int tiles);

  // What a block must hold. 0 for a model with no state.
  int64_t LargestTileBytes() const;
  // Once all are added.
  void FitTo(int64_t block_bytes);
  int32_t blocks() const { return blocks_; }

  void SetCache(const kernels::KvCache* cache) { cache_ = cache; }
  kernels::StateLayer Of(Place place) const;

 private:
  struct List {
    int32_t count = 0;
    kernels::StateTiles tiles;
  };

  std::map<int32_t, List> lists_;  // By lines.
  int32_t blocks_ = 0;
  const kernels::KvCache* cache_ = nullptr;
};

}  // namespace sardine::model
