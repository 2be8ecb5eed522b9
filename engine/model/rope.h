#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace sardine::model {

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::string type = "default";
  std::vector<float> frequencies;  // In radians a position, for each pair that is rotated.
  float scale = 1;                 // Of the cosines and sines.
  int64_t context = 0;             // The positions that it is made for.
  // With LongRoPE, all of a sequence that is longer than `short_context` has these instead.
  std::vector<float> long_frequencies;
  int32_t short_context = 0;  // 0 for the other types.
};

// Where a config.json keeps one rotation's settings.
struct RopeKeys {
  std::string_view layer_type;  // Its member of `rope_parameters`, if the model has two.
  std::string_view theta = "rope_theta";
  double default_theta = 10000;
  bool scaled = true;  // Whether `rope_scaling` applies.
  bool phi3 = false;   // It may rotate part of a head, and has older names for longrope.
};

struct RopeSizes {
  int head_dim = 0;
  int64_t max_positions = 0;
};

// The types are default, linear, llama3, yarn and longrope. Any other is refused. Keys that
// transformers passes over get a line in `warnings`.
absl::StatusOr<Rope> ReadRope(const Json& config, const RopeKeys& keys, const RopeSizes& sizes,
                              std::vector<std::string>& warnings);

}  // namespace sardine::model
