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

// The layers' products are as `asked`, and the token embedding and the head have at least 8 bits.
// Routers and all else stay as they are.
QuantizationRule RuleFor(kernels::Quantization asked, const ModelConfig& config,
                         const Tensors& tensors);

// Copies all that the model needs, for steps of up to `max_rows`. The files are not read again.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         kernels::Backend& backend,
                                         kernels::Quantization quantization);

// Adds a stage, from the tensors of its own folder.
absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors,
                       kernels::Backend& backend, ModelWeights& weights);

// Whether there is an output matrix besides the embedding.
bool HasOwnHead(const Tensors& tensors);

}  // namespace sardine::model
