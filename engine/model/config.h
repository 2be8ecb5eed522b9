#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/layers/layer.h"
#include "engine/model/layers/rope.h"

namespace sardine::model {

// What the checkpoint has on top of its layers.
enum class Head { kNone, kLanguage, kClassifier, kTokenClassifier };

// A hidden layer, if the names have one, and then a score for each label.
struct ClassifierConfig {
  kernels::Activation activation = kernels::Activation::kTanh;
  bool bias = true;              // Of the hidden layer.
  std::string_view pooling_key;  // In config.json. With none, the first token is taken.
  bool output_bias = true;
  std::vector<std::string> labels = {"LABEL_0"};

  bool operator==(const ClassifierConfig&) const = default;
};

// All that tells one supported model from another. A family reads it from a config.json.
struct ModelConfig {
  std::string family;  // The config's model_type. It is for people, and decides nothing.
  TensorNames names;
  Head head = Head::kLanguage;
  bool encoder = false;  // Whether a sequence is computed whole, and nothing of it is kept.
  int vocabulary = 0;
  int hidden = 0;
  int64_t context = 0;  // The most tokens in a sequence.
  std::vector<LayerConfig> layers;
  int draft_layers = 0;  // That a GGUF file numbers on from those.
  // Whether it is another model's draft head, whose input joins a token with a hidden state.
  bool joins_hidden = false;
  std::vector<Rope> ropes;
  NormConfig norms;

  // Of what each half of a layer adds to the residual. Instead, the residual is held divided by it,
  // which only the embeddings and the epsilon of its norms need to know. It must be 1 if a norm's
  // result becomes the residual.
  float residual_multiplier = 1;

  float embedding_scale = 1;
  int positions = 0;    // Rows of the table of positions, or 0 if there is none.
  int padding_id = -1;  // In RoBERTa, positions are counted on from this token's id, and skip it.
  int segments = 0;     // Rows of the table of token types, likewise.

  int inset_depth = 1;      // As Inset::depth.
  int32_t inset_token = 0;  // What an inset's positions look up, in the table of layers' inputs.

  bool tied_head = false;
  float logit_divisor = 1;  // It comes before the cap, and leaves pooled vectors alone.
  float logit_softcap = 0;  // 0 for none.
  ClassifierConfig classifier;

  kernels::GroupPlace place;  // The part of it that this process holds. No family sets it.

  std::vector<std::string> warnings;  // For the log: the keys that have no effect.

  bool generates() const { return head == Head::kLanguage; }
  bool classifies() const { return head == Head::kClassifier || head == Head::kTokenClassifier; }

  // The columns of all the layers' own inputs, side by side.
  int InputColumns() const { return layers[0].input.width * static_cast<int>(layers.size()); }
  // How shards divide the columns of the tables that tokens are looked up in, and the head's rows.
  Cut TokenCut() const { return CutOf(hidden, place, kColumnsTogether); }
  Cut InputCut() const { return CutOf(InputColumns(), place, kColumnsTogether); }
  Cut LogitCut() const { return CutOf(vocabulary, place); }

  bool opens_insets() const {
    return std::ranges::any_of(layers, [](const LayerConfig& layer) {
      return layer.attends() && layer.attention().opens;
    });
  }

  // The longest sequence that has LongRoPE's short factors, or 0 for a model without it.
  int32_t ShortContext() const {
    int32_t longest = 0;
    for (const Rope& rope : ropes) longest = std::max(longest, rope.short_context);
    return longest;
  }
};

}  // namespace sardine::model
