// A model as a GGUF file describes it. Keys and tensors have the same names in every family, so a
// family says only what its architecture implies.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/json.h"
#include "engine/model/config.h"
#include "engine/model/formats/tensors.h"
#include "engine/model/vector_config.h"

namespace sardine::model {

// The keys under the architecture's name. It remembers which have been asked for.
class GgufKeys {
 public:
  GgufKeys(Json metadata, std::string_view architecture);

  // As "block_count" for "llama.block_count".
  Json operator[](std::string_view key);
  const Json& metadata() const { return metadata_; }

  // Counts all that start so as asked for.
  void Skip(std::string_view start);

  // Refuses any other that has a value besides 0 or false.
  absl::Status RefuseUnread() const;

 private:
  Json metadata_;
  std::string prefix_;
  std::set<std::string> read_;
};

// What a family reads from, and fills in.
struct GgufModel {
  GgufKeys keys;
  Tensors& tensors;
  ModelConfig config;
  VectorConfig vectors;
  // Whether the family's special tokens take in the white space after them, which no key says.
  bool tokens_strip_right = false;

  // By a tensor's name within a layer. The second looks at the layers that `config` has so far.
  bool LayerHas(size_t layer, std::string_view tensor) const;
  bool AnyLayerHas(std::string_view tensor) const;
  // A key that has one value for all layers, or one for each.
  absl::StatusOr<std::vector<Json>> ByLayer(std::string_view key);
};

struct GgufLike {
  bool layer_norm = false;         // And not an RMS norm.
  bool learned_positions = false;  // And not RoPE.
  bool rotates = true;             // If it has no learned positions.
  bool multimodal = false;         // These two are as in RopeKeys.
  bool scales_queries = false;
  bool truncates_yarn = true;  // Unless the file says.
  bool paired_rope = false;    // Whether it pairs neighbours: see Pairing.
  bool qk_norm = false;
  bool gated = true;
  kernels::Activation activation = kernels::Activation::kSilu;
  bool classifies_mean = false;  // Unless the file says, a reranker takes that, or the first token.
  bool latent = false;  // With either of these two, the family goes on to read the heads' sizes.
  bool layers_differ = false;
};

// Gives layers that all attend and have an MLP. It reads all but windows, and what is particular to
// a family. `config` comes with its family, and whether it is an encoder.
absl::Status ReadGgufLike(const GgufLike& family, GgufModel& gguf);

// Which layers slide.
struct GgufWindows {
  // Unless the file has a pattern, one layer in so many is full: the last of them, or the first.
  // With 0 all slide.
  int period = 0;
  int size = 0;  // Unless the file gives one. 0 is none.
  bool full_first = false;
  bool own_rope = false;  // Whether sliding layers have a rotation of their own, never scaled.
  double theta = 10000;   // Of that, unless the file gives one.
  int head_dim = 0;       // Of that too, if it is not the other's.
};

absl::Status ReadGgufWindows(const GgufWindows& rule, GgufModel& gguf);

// Unless the file has a pattern, the last layer of each `period` does not rotate. With 0 all do.
absl::Status ReadGgufUnrotatedLayers(int period, GgufModel& gguf);

// Refuses a tensor that belongs to no part of the model. Each layer sees to its own.
absl::Status RefuseStrayTensors(const GgufModel& gguf, const std::string& file,
                                const std::set<std::string>& tensors);

}  // namespace sardine::model
