// The one vision tower that all families share, as data. It is a transformer over a view's patches,
// and mergers that make a token of each square of them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/model/layers/norm.h"
#include "kernels/backend.h"

namespace sardine::vision {

// How a patch's pixels become the inputs of the first product.
struct PatchConfig {
  int side = 0;                // In pixels.
  int frames = 1;              // A tower that also reads video sees a picture so many times.
  bool channels_last = false;  // [line][pixel][channel], and not [channel][frame][line][pixel].
  bool centered = false;       // Whether a level x becomes 2 * (x - 0.5).
  bool bias = true;

  int inputs() const { return 3 * frames * side * side; }
};

// A learned table, from which each patch gets a vector for its place.
struct PositionConfig {
  enum class Kind : uint8_t {
    kNone,
    kNearest,   // [side * side], stretched over the view.
    kBilinear,  // The same, interpolated between its corners.
    kByAxis,    // [2][side]: the sum of the column's and the line's.
  };

  Kind kind = Kind::kNone;
  int side = 0;
};

// Which half of a head's rotated pairs turns with a patch's line, and which with its column.
enum class Rotation : uint8_t {
  kNone,
  kLinesFirst,
  // Each half of a stored head is rotated by itself, and the first by the column.
  kHalvesByColumnAndLine,
};

struct MergerNorm {
  std::string name;  // Empty for one with no weights.
  model::NormConfig config;
  bool in_tower = false;  // Whether its name goes on from the tower's base instead.
};

// Its names go on from one of TowerNames::merger_bases.
struct MergerConfig {
  int after_layer = 0;
  std::optional<MergerNorm> patch_norm;
  bool pools = false;  // Whether a token is its patches' mean, or all side by side.
  float scale = 1;
  // Two of the tower's tensors, or empty. After its scale, x becomes (x - the first) * the second.
  std::array<std::string_view, 2> standardization;
  std::optional<MergerNorm> token_norm;
  std::string hidden;  // A square product with GELU, or empty.
  std::string output;
  bool bias = false;
  bool transposed = false;  // Whether `output` is itself a tensor, of [inputs, outputs].
};

// By default as SigLIP's.
struct TowerNames {
  // What may come before the tower's names, and before the mergers'. Errors name the first.
  std::vector<std::string_view> bases;
  std::vector<std::string_view> merger_bases;
  std::string_view patches = "embeddings.patch_embedding";
  std::string_view positions = "embeddings.position_embedding.weight";  // A tensor.
  std::string_view layers = "encoder.layers.";
  std::string_view unused;  // What the tensors that have no part in the vectors start with.

  // Within a layer. The norms go before attention, after it, before the MLP and after it.
  std::array<std::string_view, 4> norms = {"layer_norm1", "", "layer_norm2", ""};
  // One name if they are fused.
  std::array<std::string_view, 3> qkv = {"self_attn.q_proj", "self_attn.k_proj",
                                         "self_attn.v_proj"};
  // For queries and keys, or empty. With them, values have a norm with no weights.
  std::array<std::string_view, 2> head_norms;
  std::string_view output = "self_attn.out_proj";
  std::array<std::string_view, 2> up = {"mlp.fc1"};  // With a second name, the first is a gate.
  std::string_view down = "mlp.fc2";
  std::string_view matrix;  // What follows a product's name, for its weights but not its bounds.
};

struct TowerConfig {
  int width = 0;
  int intermediate = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float attention_scale = 1;
  kernels::Activation activation = kernels::Activation::kNone;
  model::NormConfig norms;
  bool bias = true;      // Of the layers' products.
  bool clipped = false;  // Whether each of those has bounds for its inputs and outputs.

  PatchConfig patch;
  PositionConfig positions;
  Rotation rotation = Rotation::kNone;
  double theta = 0;
  int merge = 1;               // A token is a square with so many patches on a side.
  int window = 0;              // A window is a square with so many tokens on a side.
  std::vector<bool> windowed;  // By layer, or empty: whether a patch sees only its window.

  // One for each of a token's vectors, in the order of Inset::vectors.
  std::vector<MergerConfig> mergers;
  int hidden = 0;  // The language model's.
  TowerNames names;

  bool gated() const { return !names.up[1].empty(); }
  int query_width() const { return heads * head_dim; }
  int key_width() const { return kv_heads * head_dim; }
  int token_patches() const { return merge * merge; }
  int JoinedWidth() const { return mergers[0].pools ? width : width * token_patches(); }
  int64_t TokenFloats() const { return std::ssize(mergers) * hidden; }
};

// From a model's config.json. `hidden` is the language model's width.
absl::StatusOr<TowerConfig> ReadTowerConfig(const Json& json, int hidden);

}  // namespace sardine::vision
