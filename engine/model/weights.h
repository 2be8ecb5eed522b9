#pragma once

#include <vector>

#include "engine/model/config.h"
#include "engine/model/formats/tensors.h"
#include "engine/model/vector_config.h"
#include "kernels/backend.h"

namespace sardine::model {

// A model's weights on a backend, which must outlive them. What a model lacks is empty.
struct ModelWeights {
  // What a pooled vector goes through.
  struct Stage {
    kernels::Owned<kernels::Matrix> matrix;
    Norm norm;
  };

  kernels::Owned<kernels::Matrix> embedding;
  kernels::Owned<kernels::Matrix> positions;
  kernels::Owned<kernels::Matrix> segments;
  std::vector<Layer> layers;
  Norm final_norm;
  Norm logits_norm;  // If logits have a divisor, the final norm with that, for the head alone.
  kernels::Owned<kernels::Matrix> untied_head;
  std::vector<Stage> stages;

  const kernels::Matrix& head() const { return untied_head ? *untied_head : *embedding; }
};

// Copies all that the model needs, for steps of up to `max_rows`. The files are not read again.
// Plain products are rounded as `quantization` says, and the embedding and the head to at least 8
// bits.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         kernels::WeightStore& store,
                                         kernels::Quantization quantization);

// Adds a stage, from the tensors of its own folder.
absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors,
                       kernels::WeightStore& store, ModelWeights& weights);

// Whether there is an output matrix besides the embedding.
bool HasOwnHead(const ModelConfig& config, const Tensors& tensors);

}  // namespace sardine::model
