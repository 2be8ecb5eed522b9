#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/tensors.h"
#include "engine/model/vector_config.h"
#include "kernels/backend.h"

namespace sardine {

// A model's weights on a backend, which owns them. What a model lacks is null or empty.
struct ModelWeights {
  // A norm is named for what it feeds, so BERT's, which end a block, belong to the block after.
  struct Layer {
    Norm attention_norm;
    const Matrix* qkv = nullptr;
    Rows q_norm;
    Rows k_norm;
    const Matrix* output = nullptr;
    Norm attention_result_norm;
    Norm mlp_norm;
    const Matrix* up = nullptr;  // With its gate, if it has one.
    const Matrix* down = nullptr;
    const Matrix* router = nullptr;  // These two in place of the last two.
    const Experts* experts = nullptr;
    Norm mlp_result_norm;
  };

  // What a pooled vector goes through.
  struct Stage {
    const Matrix* matrix = nullptr;
    Norm norm;
  };

  const Matrix* embedding = nullptr;
  const Matrix* positions = nullptr;
  const Matrix* segments = nullptr;
  std::vector<Layer> layers;
  Norm final_norm;
  const Matrix* head = nullptr;  // The same as `embedding` when they are tied.
  std::vector<Stage> stages;
};

// What each matrix is rounded to, by its tensor's name. The layers' products are as `asked`, and
// the token embedding and the head are then int8. Routers and all else stay as they are.
using QuantizationRule = std::function<Quantization(const std::string& tensor)>;
QuantizationRule RuleFor(Quantization asked, const ModelConfig& config, const Tensors& tensors);

// Copies all that the model needs, for steps of up to `max_rows`. The files are not read again.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config, int max_rows, Tensors& tensors,
                                         Backend& backend, Quantization quantization);

// Adds a stage, from the tensors of its own folder.
absl::Status LoadDense(const VectorConfig::Dense& dense, Tensors& tensors, Backend& backend,
                       ModelWeights& weights);

// Whether there is an output matrix besides the embedding.
bool HasOwnHead(const Tensors& tensors);

}  // namespace sardine
