// Sizes a pack's steps by timing them, so that a part takes about as long as it should. No bit
// depends on where a step ends.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "engine/vision/pack.h"

namespace sardine::vision {

class Pacer {
 public:
  // Fewer would spend most of a step reading the weights.
  static constexpr int32_t kFewestRows = 32;

  // The rows of a step that fits in so many seconds. Powers of two let attention reuse its plans.
  int32_t RowsFor(const Pack::Work& work, double seconds) const {
    int32_t rows = kFewestRows;
    while (rows < kChunkRows && Seconds(work, 2 * rows) <= seconds) rows *= 2;
    return std::min(rows, work.rows);
  }

  // Very many for a stage that has not been timed.
  double Seconds(const Pack::Work& work, int32_t rows) const {
    const Sums& sums = sums_[static_cast<size_t>(work.stage)];
    return sums.cost == 0 ? 1e9 : rows * work.row_cost * sums.seconds / sums.cost;
  }

  void Record(const Pack::Work& work, int32_t rows, double seconds) {
    constexpr double kKept = 0.7;
    Sums& sums = sums_[static_cast<size_t>(work.stage)];
    sums = {kKept * sums.seconds + seconds, kKept * sums.cost + rows * work.row_cost};
  }

 private:
  // Over a stage's steps, of which the older count less.
  struct Sums {
    double seconds = 0;
    double cost = 0;
  };

  std::array<Sums, Pack::kStages> sums_;
};

}  // namespace sardine::vision
