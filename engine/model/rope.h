#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/files/json.h"

namespace sardine {

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::string type = "default";
  std::vector<float> frequencies;  // [head_dim / 2], in radians a position.
  float scale = 1;                 // Of the cosines and sines.
  int64_t context = 0;             // The positions that it is made for.
};

// Reads `rope_theta` with `rope_scaling` or `rope_parameters` from a config.json. The types are
// default, linear, llama3 and yarn. Any other type, and any key that we do not know, is refused.
absl::StatusOr<Rope> ReadRope(const Json& config, int head_dim, int64_t max_positions);

}  // namespace sardine
