#pragma once

#include "engine/model/weights.h"

namespace sardine {

// Made-up weights of a config's shape, for tests and benchmarks. `max_rows` is as for LoadWeights.
absl::StatusOr<ModelWeights> RandomWeights(const ModelConfig& config, DType dtype, Backend& backend,
                                           int max_rows = 2048,
                                           Quantization quantization = Quantization::kNone);

}  // namespace sardine
