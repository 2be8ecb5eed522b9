#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/files/json.h"
#include "engine/model/rope.h"

namespace sardine {

// All that tells one supported decoder from another.
struct DecoderConfig {
  std::string family;  // The config's model_type.
  int vocabulary = 0;
  int hidden = 0;
  int intermediate = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float epsilon = 0;
  bool tied_head = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  int window = 0;             // Keys that a sliding layer sees, the query's own included.
  std::vector<bool> sliding;  // By layer.
  Rope rope;
};

// Reads a config.json as transformers would. A setting that would change the answer and that we do
// not implement is refused by name.
absl::StatusOr<DecoderConfig> ReadDecoderConfig(const Json& json);

}  // namespace sardine
