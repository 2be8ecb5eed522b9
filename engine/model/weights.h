#pragma once

#include <vector>

#include "engine/model/checkpoint.h"
#include "engine/model/config.h"
#include "kernels/backend.h"

namespace sardine {

// A decoder's weights on a backend, which owns them.
struct ModelWeights {
  struct Layer {
    Rows attention_norm;
    const Matrix* qkv = nullptr;
    Rows q_norm;  // Empty without QK norm.
    Rows k_norm;
    const Matrix* output = nullptr;
    Rows mlp_norm;
    const Matrix* gate_up = nullptr;
    const Matrix* down = nullptr;
  };

  const Matrix* embedding = nullptr;
  std::vector<Layer> layers;
  Rows final_norm;
  const Matrix* head = nullptr;  // The same as `embedding` when they are tied.
};

// Copies all that the model needs. The files are not read again.
absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config,
                                                  Checkpoint& checkpoint, Backend& backend);

}  // namespace sardine
