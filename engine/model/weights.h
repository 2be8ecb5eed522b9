#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/formats/tensors.h"
#include "engine/model/vector_config.h"
#include "kernels/backend.h"

namespace sardine::model {

// A rank's share of a model's weights, on a backend which must outlive them. What a model lacks is
// empty. What another stage has is empty too, or has only its shape.
struct ModelWeights {
  // What a pooled vector goes through.
  struct Stage {
    kernels::Owned<kernels::Matrix> matrix;
    Norm norm;
  };

  kernels::Owned<kernels::Matrix> embedding;
  kernels::Owned<kernels::Matrix> positions;
  kernels::Owned<kernels::Matrix> segments;
  LayerInputs layer_inputs;
  std::vector<Layer> layers;  // This stage's.
  Norm final_norm;
  Norm logits_norm;  // If logits have a divisor, the final norm with that, for the head alone.
  kernels::Owned<kernels::Matrix> own_head;  // Unless the embedding serves as that too.
  std::vector<Stage> stages;
  std::vector<Site> sites;  // Of all ranks.
  int hidden = 0;
  kernels::GroupPlace place;

  // A draft head's. It has the tables of the model that it drafts for, which must outlive it.
  Norm token_norm;
  Norm hidden_norm;
  kernels::Owned<kernels::Matrix> join;
  const ModelWeights* lender = nullptr;

  const kernels::Matrix& tokens() const { return *(lender != nullptr ? lender : this)->embedding; }
  const kernels::Matrix& head() const {
    const ModelWeights& owner = lender != nullptr ? *lender : *this;
    return owner.own_head ? *owner.own_head : *owner.embedding;
  }
};

// Copies all that the model needs, for steps of up to `max_rows`. The files are not read again.
// Plain products are rounded as `quantization` says, and the embedding and the head to at least 8
// bits. Every rank asks `tensors` for the same, and so counts and refuses the same.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         kernels::WeightStore& store,
                                         kernels::Quantization quantization);

// The config of the checkpoint's head for multi-token prediction, if it has one.
std::optional<ModelConfig> FindDraftHead(const ModelConfig& config, const Tensors& tensors);
// Its weights, with no lender yet. `config` is the model's own.
absl::StatusOr<ModelWeights> LoadDraftHead(const ModelConfig& config, int max_rows,
                                           Tensors& tensors, kernels::WeightStore& store,
                                           kernels::Quantization quantization);

// Adds a stage that gives the logits of these tokens.
absl::Status LoadLogitsOf(std::span<const int32_t> tokens, const ModelConfig& config,
                          Tensors& tensors, kernels::WeightStore& store, ModelWeights& weights);

// Adds a stage.
absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors,
                       kernels::WeightStore& store, ModelWeights& weights);

// Takes the names' `other_layers` if that is what the checkpoint has.
void ChooseLayerNames(const Tensors& tensors, TensorNames& names);

// Whether there is an output matrix besides the embedding.
bool HasOwnHead(const ModelConfig& config, const Tensors& tensors);

}  // namespace sardine::model
