#pragma once

#include "engine/model/weights.h"

namespace sardine {

// Made-up weights of a config's shape, for tests and benchmarks.
absl::StatusOr<ModelWeights> RandomWeights(const ModelConfig& config, DType dtype,
                                                    Backend& backend);

}  // namespace sardine
