#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/tensors.h"
#include "engine/model/vector_config.h"
#include "kernels/backend.h"

namespace sardine::model {

// A model's weights on a backend. What a model lacks is null or empty.
struct ModelWeights {
  // A norm is named for what it feeds, so BERT's, which end a block, belong to the block after.
  struct Layer {
    kernels::Norm attention_norm;
    const kernels::Matrix* qkv = nullptr;
    kernels::Rows q_norm;
    kernels::Rows k_norm;
    const kernels::Matrix* output = nullptr;
    kernels::Norm attention_result_norm;
    kernels::Norm mlp_norm;
    const kernels::Matrix* up = nullptr;  // With its gate, if it has one.
    const kernels::Matrix* down = nullptr;
    const kernels::Matrix* router = nullptr;  // These two in place of the last two.
    const kernels::Experts* experts = nullptr;
    kernels::Norm mlp_result_norm;
  };

  // What a pooled vector goes through.
  struct Stage {
    const kernels::Matrix* matrix = nullptr;
    kernels::Norm norm;
  };

  const kernels::Matrix* embedding = nullptr;
  const kernels::Matrix* positions = nullptr;
  const kernels::Matrix* segments = nullptr;
  std::vector<Layer> layers;
  kernels::Norm final_norm;
  const kernels::Matrix* head = nullptr;  // The same as `embedding` when they are tied.
  std::vector<Stage> stages;

  // What the views above point into.
  std::vector<kernels::Owned<kernels::Rows>> vectors;
  std::vector<kernels::Owned<kernels::Matrix>> matrices;
  std::vector<kernels::Owned<kernels::Experts>> experts;
};

// What each matrix is rounded to, by its tensor's name. The layers' products are as `asked`, and
// the token embedding and the head are then int8. Routers and all else stay as they are.
using QuantizationRule = std::function<kernels::Quantization(const std::string& tensor)>;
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
