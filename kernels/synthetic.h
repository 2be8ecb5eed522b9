// Made-up inputs, for the self-check, the tests and the benchmarks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace sardine {

// Uniform in (-scale, scale), and the same on every machine.
std::vector<float> RandomFloats(int64_t count, uint64_t seed, float scale = 1);

// A tensor that holds `values`, rounded to `dtype`.
TensorSource TensorOf(std::span<const float> values, int64_t columns, DType dtype);

// Weights at a scale that keeps the outputs near the size of the inputs.
MatrixSource RandomMatrix(int outputs, int inputs, DType dtype, bool biased, bool gated,
                          uint64_t seed);

}  // namespace sardine
