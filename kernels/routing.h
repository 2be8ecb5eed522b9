#pragma once

#include <cstdint>

namespace sardine::kernels {

inline constexpr int kMaxExpertGroups = 32;

// How a row's scores choose its experts. They are ranked by score, the lower index winning a tie,
// and weighed by the softmax of all the scores.
struct Routing {
  int32_t chosen = 1;        // How many experts a row goes through.
  bool renormalize = false;  // Whether the weights of those are divided by their sum.
  // If so, a weight is the sigmoid of the score, and experts are ranked by that plus any bias.
  bool sigmoid = false;
  // With several equal groups of neighbours, only the experts of the `chosen_groups` best may be
  // chosen. A group is ranked by its best, or with `sigmoid` by the sum of its best two.
  int32_t groups = 1;
  int32_t chosen_groups = 1;
  float epsilon = 0;  // With `sigmoid`, added to the sum that the weights are divided by.
  float scale = 1;    // Of the weights, after that.

  bool operator==(const Routing&) const = default;
};

}  // namespace sardine::kernels
