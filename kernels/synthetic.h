// Made-up inputs, for the self-check, the tests and the benchmarks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace sardine::kernels {

// Uniform in (-scale, scale), and the same on every machine.
std::vector<float> RandomFloats(int64_t count, uint64_t seed, float scale = 1);

// The nearest values that `dtype` holds.
std::vector<float> Rounded(std::vector<float> values, DType dtype);

// The most that rounding to `dtype` changes a normal number, relative to it. In int8 it is
// relative to the largest that shares its scale.
constexpr float RoundingOf(DType dtype) {
  if (dtype == DType::kInt8) return 0.5F / 127;
  return dtype == DType::kF32 ? 0x1p-24F : (dtype == DType::kBf16 ? 0x1p-8F : 0x1p-11F);
}

// How far a product of a RandomMatrix may be from the reference, with inputs that `operands` holds
// exactly and up to 1,400 of them. Tensor cores truncate, so each of their 88 steps may lose 2^-23
// of a sum near 4 in the same direction, and a gate multiplies that by another such sum.
constexpr float ProductTolerance(DType operands) { return operands == DType::kF32 ? 2e-5F : 2e-4F; }

// What the rows of `values`, so many columns wide, stand for once they are rounded.
std::vector<float> AsQuantizedWeights(std::vector<float> values, int64_t columns,
                                      Quantization quantization, DType stored = DType::kF32);

// Likewise for one row of inputs on a CPU, on its way to such weights.
std::vector<float> AsQuantizedInputs(std::span<const float> row,
                                     Quantization weights = Quantization::kInt8);

// The same weights as a quantized source's, in f32 and not quantized: a backend that only widens
// them gives the products that the reference gives with these.
MatrixSource Widened(MatrixSource source);

// A tensor that holds `values`, rounded to `dtype`.
TensorSource TensorOf(std::span<const float> values, int64_t columns, DType dtype);

// Weights at a scale that keeps the outputs near the size of the inputs. The rows repeat after two
// million elements, so that a large model is quick to make. A gate has SiLU.
MatrixSource RandomMatrix(int outputs, int inputs, DType dtype, bool biased, bool gated,
                          uint64_t seed);

// Weights of about that size in a coding. If `shuffled`, its inputs have an order.
TensorSource RandomCodes(const Coding& coding, int64_t rows, int inputs, uint64_t seed,
                         bool shuffled = false);

// Terms for these runs of a matrix's rows, each with its rank. They add about as much as the matrix
// gives, and every 16-bit type holds their numbers exactly.
struct TermShape {
  Range rows;
  int rank = 0;
};
AdapterSource::Site RandomTerms(const MatrixSource& matrix, std::span<const TermShape> shapes,
                                uint64_t seed);

// Of such matrices as RandomMatrix gives. The caller fills in how they are chosen.
ExpertsSource RandomExperts(int count, int width, int intermediate, DType dtype, uint64_t seed);

}  // namespace sardine::kernels
