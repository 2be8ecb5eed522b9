#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/model/rope.h"
#include "kernels/backend.h"

namespace sardine::model {

// Where a layer's norms are.
enum class NormPlace {
  kBefore,  // Before attention and before the MLP.
  kAround,  // After each too, before its result joins the residual, as in Gemma.
  kAfter,   // On the residual, once a result has joined it, as in BERT.
};

// How the tensors are named.
enum class Naming { kLlama, kGemma, kPhi3, kGpt2, kBert, kRoberta, kModernBert };

// What the checkpoint has on top of its layers.
enum class Head { kNone, kLanguage, kClassifier };

struct LayerConfig {
  kernels::Band mask;
  int rope = 0;  // An index into the model's ropes, or -1 for no rotation.
  bool experts = false;
};

// All that tells one supported model from another.
struct ModelConfig {
  std::string family;  // The config's model_type.
  Naming naming = Naming::kLlama;
  Head head = Head::kLanguage;
  bool encoder = false;  // Whether a sequence is computed whole, and nothing of it is kept.
  int vocabulary = 0;
  int hidden = 0;
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int64_t context = 0;  // The most tokens in a sequence.
  std::vector<LayerConfig> layers;
  std::vector<Rope> ropes;  // At most two.

  float embedding_scale = 1;
  int positions = 0;    // Rows of the table of positions, or 0 if there is none.
  int padding_id = -1;  // In RoBERTa, positions are counted on from this token's id, and skip it.
  int segments = 0;     // Rows of the table of token types, likewise.

  NormPlace norm_place = NormPlace::kBefore;
  bool centered_norm = false;
  bool norm_bias = false;
  float epsilon = 0;

  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  float attention_scale = 1;
  float attention_softcap = 0;  // 0 for none.

  kernels::Activation activation = kernels::Activation::kSilu;
  bool gated = true;
  bool mlp_bias = false;

  int experts = 0;
  int chosen_experts = 0;
  int expert_intermediate = 0;
  bool renormalize_experts = false;

  bool tied_head = false;
  float logit_softcap = 0;  // 0 for none.
  kernels::Activation classifier_activation = kernels::Activation::kTanh;
  bool classifier_bias = true;  // Of its hidden layer.

  std::vector<std::string> warnings;  // For the log: the keys that have no effect.

  bool generates() const { return head == Head::kLanguage; }
  // The longest sequence that has LongRoPE's short factors, or 0 for a model without it.
  int32_t ShortContext() const;
};

// Reads a config.json as transformers would. A setting that would change the answer and that we do
// not implement is refused by name.
absl::StatusOr<ModelConfig> ReadModelConfig(const Json& json);

}  // namespace sardine::model
