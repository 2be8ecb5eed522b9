#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "engine/model/layers/rope.h"

namespace sardine::model {

// Where a config.json keeps one rotation's settings.
struct RopeKeys {
  std::string_view layer_type;  // Its member of `rope_parameters`, if the model has two.
  std::string_view theta = "rope_theta";
  double default_theta = 10000;
  bool scaled = true;    // Whether `rope_scaling` applies.
  bool partial = false;  // Whether part of a head may be left unrotated.
  double default_share = 1;
  // If a picture's tokens have three positions, the default of `mrope_section`, and whether the
  // three take turns among the frequencies or have a run each.
  std::array<int, 3> sections = {};
  bool sections_take_turns = true;
  bool scales_queries = false;      // By `llama_4_scaling_beta`, which must then be given.
  bool old_longrope_names = false;  // Whether "su" and "yarn" mean longrope.
  // Of original_max_position_embeddings. Unless it is 0, only the key beside the sets counts.
  int default_trained_length = 0;

  bool multimodal() const { return sections[0] > 0; }
};

struct RopeSizes {
  int head_dim = 0;
  int64_t max_positions = 0;
};

// The types are default, linear, llama3, yarn, longrope and proportional. Any other is refused.
// Keys that transformers passes over get a line in `warnings`.
absl::StatusOr<Rope> ReadRope(const Json& config, const RopeKeys& keys, const RopeSizes& sizes,
                              std::vector<std::string>& warnings);

// A query is multiplied by 1 + beta * log(1 + floor(its position / period)).
absl::Status ReadQueryGains(const Json& beta, int32_t period, Rope& rope);

}  // namespace sardine::model
