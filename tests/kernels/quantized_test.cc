// Products, embeddings and experts with quantized weights.
#include <array>
#include <cmath>
#include <random>

#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels {
namespace {

class QuantizedTest : public BackendTest {
 protected:
  // A backend with f32 operands rounds a product's inputs. The others only widen the weights, and
  // have no int16.
  static bool RoundsInputs() { return Make(1)->OperandType() == DType::kF32; }

  static std::vector<Quantization> Quantizations() {
    if (!RoundsInputs()) return {Quantization::kInt8, Quantization::kInt4};
    return {Quantization::kInt16, Quantization::kInt8, Quantization::kInt4};
  }

  static std::vector<float> Expected(const MatrixSource& source, const std::vector<float>& in) {
    return Linear(*reference::MakeReferenceBackend(), RoundsInputs() ? source : Widened(source),
                  in);
  }
};

MatrixSource Quantized(MatrixSource source, Quantization quantization) {
  source.quantization = quantization;
  return source;
}

// The first input makes the scale 1, and the last is alone in its group.
TEST_P(QuantizedTest, LinearOnKnownValues) {
  std::vector<float> in(33);
  in[0] = 126;
  in[5] = 2.25F;
  in[32] = -63;
  for (const auto& [quantization, largest] :
       {std::pair(Quantization::kInt8, 127.0F), {Quantization::kInt4, 8}}) {
    std::vector<float> weights(33);
    weights[0] = -largest;
    weights[5] = 3;
    weights[32] = largest / 4;
    const MatrixSource source = {TensorOf(weights, 33, DType::kBf16), {0.5F}};
    const float want = (-126 - 63 / 4.0F) * largest + 3 * (RoundsInputs() ? 2 : 2.25F) + 0.5F;
    EXPECT_TRUE(AllNear(Linear(*Make(), Quantized(source, quantization), in), {want}, 0));
  }
}

TEST_P(QuantizedTest, LinearMatchesTheReferenceOnRandomShapes) {
  std::mt19937 random(5);
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  const std::vector<Quantization> quantizations = Quantizations();
  for (int round = 0; round < 12 * std::ssize(quantizations); ++round) {
    const int turn = round / static_cast<int>(quantizations.size());
    const int rows = turn < 5 ? round + 1 : 1 + random() % 210;
    const int inputs = 1 + random() % (turn % 3 == 0 ? 1400 : 100);
    const int outputs = 1 + random() % (turn % 3 == 1 ? 600 : 70);
    const auto dtype = operands == DType::kF32 ? static_cast<DType>(random() % 3) : operands;
    MatrixSource source = RandomMatrix(outputs, inputs, dtype, random() % 2, random() % 2, round);
    source.activation = static_cast<Activation>(round % 5);
    source.quantization = quantizations[round % quantizations.size()];
    const std::vector<float> in = Rounded(RandomFloats(rows * inputs, 1000 + round), operands);
    ASSERT_TRUE(
        AllNear(Linear(*backend, source, in), Expected(source, in), ProductTolerance(operands)))
        << rows << " x " << inputs << " x " << outputs << ", round " << round;
  }
}

// Each group has inputs of one sign and weights at one end of their range.
TEST_P(QuantizedTest, TheLargestSumsDoNotSaturate) {
  std::vector<float> signs(128, 1);
  std::fill_n(signs.begin(), 64, -1);
  std::vector<float> weights = signs;
  weights[0] = weights[32] =
      1 + 0x1p-7F;  // So that the others are at the far end from the extreme.
  for (const Quantization quantization : Quantizations()) {
    const MatrixSource source = Quantized({TensorOf(weights, 64, DType::kBf16)}, quantization);
    EXPECT_TRUE(AllNear(Linear(*Make(), source, signs), Expected(source, signs), 2e-5F));
  }
}

TEST_P(QuantizedTest, WhatIsNotFiniteSpoilsItsOwnRowOrOutputAlone) {
  constexpr int kSize = 40;
  std::vector<float> weights = RandomFloats(3 * kSize, 1);
  std::vector<float> in = RandomFloats(4 * kSize, 2);
  weights[kSize + 35] = INFINITY;
  in[3] = NAN;
  in[2 * kSize + 20] = -INFINITY;
  std::fill_n(&in[3 * kSize], kSize, 0);
  for (const Quantization quantization : Quantizations()) {
    const MatrixSource source = Quantized({TensorOf(weights, kSize, DType::kBf16)}, quantization);
    const std::vector<float> got = Linear(*Make(), source, in);
    for (int i = 0; i < 4 * 3; ++i)
      EXPECT_EQ(std::isfinite(got[i]), i / 3 % 2 == 1 && i % 3 != 1) << i;
    EXPECT_EQ(got.back(), 0);
  }
}

TEST_P(QuantizedTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kInputs = 150;
  constexpr int kOutputs = 75;
  const std::vector<float> in = RandomFloats(141 * kInputs, 1);
  for (const Quantization quantization : Quantizations()) {
    const bool gated = quantization == Quantization::kInt4;
    const MatrixSource source =
        Quantized(RandomMatrix(kOutputs, kInputs, DType::kBf16, true, gated, 2), quantization);
    const std::vector<float> whole = Linear(*Make(1), source, in);
    const auto backend = Make(3);
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    for (const int rows : {1, 2, 7, 8, 9, 17, 33, 65}) {
      const std::vector<float> part(&in[rows * kInputs], &in[2 * rows * kInputs]);
      ASSERT_TRUE(SameBits(Linear(*backend, matrix, part),
                           std::span(whole).subspan(rows * kOutputs, rows * kOutputs)));
    }
  }
}

TEST_P(QuantizedTest, EmbedGivesTheRoundedRows) {
  constexpr int kWidth = 75;
  const std::vector<float> table = Rounded(RandomFloats(70 * kWidth, 1), DType::kBf16);
  Batch batch;
  batch.Append(std::vector<int32_t>{69, 0, 41, 14}, 0, std::vector<int32_t>{0});
  const auto backend = Make();
  const Owned<Rows> out = backend->Allocate(batch.rows(), kWidth, DType::kF32).value();
  for (const Quantization quantization : Quantizations()) {
    const Owned<Matrix> matrix =
        backend->LoadMatrix(Quantized({TensorOf(table, kWidth, DType::kBf16)}, quantization))
            .value();
    RunStep(*backend, [&] { backend->Embed(matrix, {}, out); }, batch);
    std::vector<float> rows;
    for (const int32_t id : batch.tokens)
      rows.insert(rows.end(), table.begin() + id * kWidth, table.begin() + (id + 1) * kWidth);
    EXPECT_TRUE(AllNear(backend->Read(out),
                        AsQuantizedWeights(rows, kWidth, quantization, DType::kBf16), 0));
  }
}

// Held to the backend's own products: between the two, a last bit may decide how an input rounds.
TEST_P(QuantizedTest, ExpertsAreTheirProductsAndARowHasTheSameBitsAlone) {
  constexpr int kRows = 150;
  constexpr int kWidth = 35;
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  const std::vector<float> in = Rounded(RandomFloats(kRows * kWidth, 1), operands);
  // Each row leaves out one of the first three experts, and none takes the fourth.
  std::vector<float> scores(kRows * 4);
  for (int i = 0; i < kRows * 4; ++i) scores[i] = i % 4 == 3 || i % 4 == i / 4 % 3 ? 0 : 1;
  for (const Quantization quantization : Quantizations()) {
    ExpertsSource source = RandomExperts(4, kWidth, 70, DType::kBf16, 1);
    source.routing.chosen = 2;
    source.routing.renormalize = true;
    source.max_rows = kRows;
    std::vector<float> want(in.size());
    for (int expert = 0; expert < 4; ++expert) {
      source.gate_up[expert].quantization = source.down[expert].quantization = quantization;
      const std::vector<float> all = Linear(*backend, source.down[expert],
                                            Linear(*backend, source.gate_up[expert], in, operands));
      for (size_t i = 0; i < all.size(); ++i)
        want[i] += scores[i / kWidth * 4 + expert] / 2 * all[i];
    }
    const std::vector<float> got = Mix(*backend, source, in, scores);
    EXPECT_TRUE(AllNear(got, want, 1e-6F));
    EXPECT_TRUE(SameBits(
        Mix(*Make(1), source, {in.end() - kWidth, in.end()}, {scores.end() - 4, scores.end()}),
        std::span(got).last(kWidth)));
  }
}

TEST_P(QuantizedTest, AFailedReadFailsTheLoad) {
  MatrixSource source =
      Quantized(RandomMatrix(4000, 64, DType::kF16, false, false, 1), Quantization::kInt8);
  source.weights.read = [read = source.weights.read](int64_t first, int64_t count, void* out) {
    return first + count == 4000 ? absl::DataLossError("cut") : read(first, count, out);
  };
  EXPECT_EQ(ErrorOf(Make()->LoadMatrix(source)), "cut");
}

INSTANTIATE_TEST_SUITE_P(All, QuantizedTest, testing::ValuesIn(AllBackends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sardine::kernels
