#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sardine::model {

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::string type = "default";
  std::vector<float> frequencies;  // In radians a position, for each pair that is rotated.
  float scale = 1;                 // Of the cosines and sines.
  float latent_gain = 1;           // What YaRN multiplies the scale of latent attention by.
  int64_t context = 0;             // The positions that it is made for.
  // With LongRoPE, all of a sequence that is longer than `short_context` has these instead.
  std::vector<float> long_frequencies;
  int32_t short_context = 0;  // 0 for the other types.
  // Empty, or what a query is multiplied by, for each run of `gain_period` positions.
  std::vector<float> query_gains;
  int32_t gain_period = 1;
  // Empty, or which of a picture's three positions each frequency takes: time, row or column.
  std::vector<float> axes;
  std::string axes_fault;  // Why there are none, if there should be. Text needs none.

  bool operator==(const Rope&) const = default;
};

}  // namespace sardine::model
