// The families of kernels that a product may take, for tests that hold for each of them.
#pragma once

#include <optional>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels::gpu {

constexpr Coding Fp8Coding(int block, DType scale_type) {
  return {Levels::kE4M3, 8, 0, block, scale_type, {}, {}, false, /*fp8_inputs=*/true};
}

// With one multiprocessor these reach each tile of each family, if one matrix has one segment and
// another has several. With many, the segments of the second are spread.
inline constexpr int kRowsOfEachTile[] = {130, 70, 40, 20, 11, 1};
inline constexpr int kManyMultiprocessors = 132;

struct ProductFamily {
  std::string name;
  FastPaths paths;
  std::optional<Coding> coding;

  friend std::ostream& operator<<(std::ostream& out, const ProductFamily& family) {
    return out << family.name;
  }

  // On a real GPU that lacks the family, it has the portable one that stands in for it.
  OpenedGpu Open(DType operands, int multiprocessors, plan::PlanCache& plans) const {
    ChooseGpu(paths.hopper_products ? 90 : (paths.fp8_products ? 89 : 80));
    return OpenCuda({operands, multiprocessors, 0, paths}, plans).value();
  }

  // As RandomMatrix, with a bias.
  MatrixSource Matrix(int outputs, int inputs, DType dtype, bool gated, uint64_t seed) const {
    MatrixSource source = RandomMatrix(outputs, inputs, dtype, true, gated, seed);
    if (coding) source.weights = RandomCodes(*coding, source.weights.rows, inputs, seed);
    return source;
  }
};

inline std::vector<ProductFamily> ProductFamilies() {
  return {{"mma", {}, {}},
          {"mma_of_int4", {}, CodingOf(Quantization::kInt4)},
          {"mma_in_fp8", {.fp8_products = true}, Fp8Coding(kFp8Group, DType::kF32)},
          {"wgmma", {.hopper_products = true}, {}},
          {"wgmma_in_fp8",
           {.hopper_products = true, .fp8_products = true},
           Fp8Coding(kFp8Group, DType::kF32)}};
}

// Row by row.
inline std::vector<float> AsFp8Rows(std::span<const float> in, size_t width) {
  std::vector<float> rounded;
  for (; !in.empty(); in = in.subspan(width)) {
    const std::vector<float> row = AsFp8Inputs(in.first(width));
    rounded.insert(rounded.end(), row.begin(), row.end());
  }
  return rounded;
}

// Hopper keeps 13 bits of each of a group's 128 products, below the first bit of the largest number
// in the sum, which is seldom above 2. Their errors have either sign, so five deviations come to
// 5 sqrt(128 / 3) 2^-13, or 4e-3. A gate multiplies that by a sum of up to 4.
inline constexpr float kFp8ProductTolerance = 1.6e-2F;

// Against the scalar reference, which in FP8 arithmetic gets the inputs as they are rounded.
inline testing::AssertionResult IsTheProduct(const std::vector<float>& got, const OpenedGpu& gpu,
                                             const MatrixSource& source, std::vector<float> in) {
  if (gpu.paths.fp8_products) in = AsFp8Rows(in, source.weights.columns);
  return AllNear(
      got, Linear(*reference::MakeReferenceBackend(), Widened(source), in),
      gpu.paths.fp8_products ? kFp8ProductTolerance : ProductTolerance(gpu.backend->OperandType()));
}

// Runs every kernel of the family for these operands.
inline void ExpectEachTileToGiveTheSameRightBits(const ProductFamily& family, DType operands) {
  plan::PlanCache plans;
  const OpenedGpu one = family.Open(operands, 1, plans);
  const OpenedGpu many = family.Open(operands, kManyMultiprocessors, plans);
  for (const auto& [outputs, inputs] : {std::pair(139, 165), {21, 805}}) {
    const MatrixSource source = family.Matrix(outputs, inputs, operands, inputs > 800, 1);
    const std::vector<float> in = Rounded(RandomFloats(kRowsOfEachTile[0] * inputs, 2), operands);
    const std::vector<float> want = Linear(*one.backend, source, in);
    EXPECT_TRUE(IsTheProduct(want, one, source, in)) << family << ", " << inputs << " inputs";
    for (const int rows : std::span(kRowsOfEachTile).subspan(1)) {
      for (const OpenedGpu* gpu : {&one, &many}) {
        const auto got = Linear(*gpu->backend, source, {in.end() - rows * inputs, in.end()});
        EXPECT_TRUE(SameBits(got, std::span(want).last(got.size())))
            << family << ", " << inputs << " inputs, " << rows << " rows";
      }
    }
  }
}

}  // namespace sardine::kernels::gpu
