#pragma once

#include <span>

#include "engine/model/weights.h"

namespace sardine::model {

// Made-up weights of a config's shape, for tests and benchmarks. `max_rows` is as for LoadWeights.
// Given `codings`, each matrix in turn is in the next of those, and every third has an order.
absl::StatusOr<ModelWeights> RandomWeights(
    const ModelConfig& config, DType dtype, kernels::Backend& backend, int max_rows = 2048,
    kernels::Quantization quantization = kernels::Quantization::kNone,
    std::span<const kernels::Coding> codings = {});

}  // namespace sardine::model
