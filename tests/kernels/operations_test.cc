// Products, norms, embeddings and the self-check.
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/reference/reference_backend.h"
#include "kernels/self_check.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"

namespace sardine {
namespace {

constexpr std::array kTypes = {DType::kF32, DType::kF16, DType::kBf16};

std::vector<float> Linear(Backend& backend, const Matrix& matrix, const std::vector<float>& in) {
  const Rows rows = RowsOf(backend, in, matrix.inputs, backend.OperandType());
  const Rows out = backend.Allocate(rows.count, matrix.outputs, DType::kF32).value();
  RunStep(backend, [&] { backend.Linear(rows, matrix, out); });
  return backend.Read(out);
}

std::vector<float> Linear(Backend& backend, const MatrixSource& source,
                          const std::vector<float>& in) {
  return Linear(backend, *backend.LoadMatrix(source).value(), in);
}

TEST_P(BackendTest, LinearOnKnownValues) {
  MatrixSource source = {TensorOf(std::vector<float>{1, 2, 3, -4}, 2, DType::kBf16), {0.5F, 1}};
  EXPECT_TRUE(AllNear(Linear(*Make(), source, {1, -1}), {-0.5F, 8}, 0));
  source.gated = true;  // silu(-0.5) * 8, and gates far enough out to overflow a careless exp.
  EXPECT_TRUE(AllNear(Linear(*Make(), source, {1, -1, -500, 0, 200, 150}), {-1.5101627F, 0, 500.5F},
                      1e-6F));
}

TEST_P(BackendTest, LinearMatchesTheReferenceOnRandomShapes) {
  std::mt19937 random(3);
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  for (int round = 0; round < 48; ++round) {
    const int rows = round < 14 ? round + 1 : 1 + random() % 210;
    const int inputs = 1 + random() % (round % 4 == 0 ? 1400 : 70);
    const int outputs = 1 + random() % (round % 4 == 1 ? 600 : 70);
    const DType dtype = operands == DType::kF32 ? kTypes[round % 3] : operands;
    const MatrixSource source =
        RandomMatrix(outputs, inputs, dtype, random() % 2, random() % 2, round);
    const std::vector<float> in = Rounded(RandomFloats(rows * inputs, 1000 + round), operands);
    ASSERT_TRUE(AllNear(Linear(*backend, source, in), Linear(*MakeReferenceBackend(), source, in),
                        ProductTolerance(operands)))
        << rows << " x " << inputs << " x " << outputs << ", round " << round;
  }
}

TEST_P(BackendTest, ARowOfAProductHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kInputs = 700;  // More than one pass.
  constexpr int kOutputs = 75;
  const std::vector<float> in = RandomFloats(141 * kInputs, 1);
  for (const DType dtype : kTypes) {
    const MatrixSource source =
        RandomMatrix(kOutputs, kInputs, dtype, true, dtype == DType::kF16, 2);
    const std::vector<float> whole = Linear(*Make(1), source, in);
    const auto backend = Make(3);
    const Matrix& matrix = *backend->LoadMatrix(source).value();
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 17, 33, 65}) {
      const int first = rows;
      const std::vector<float> part(&in[first * kInputs], &in[(first + rows) * kInputs]);
      ASSERT_TRUE(SameBits(Linear(*backend, matrix, part),
                           std::span(whole).subspan(first * kOutputs, rows * kOutputs)));
    }
  }
}

TEST_P(BackendTest, AFailedReadFailsTheLoad) {
  MatrixSource source = RandomMatrix(4000, 64, DType::kF16, false, false, 1);
  source.weights.read = [](int64_t first, int64_t count, void*) {
    return first + count == 4000 ? absl::DataLossError("cut") : absl::OkStatus();
  };
  EXPECT_EQ(ErrorOf(Make()->LoadMatrix(source)), "cut");
}

TEST_P(BackendTest, EmbedGivesTheStoredRows) {
  std::vector<float> table(70 * 3);
  std::iota(table.begin(), table.end(), 0);
  Batch batch;
  batch.Append(std::vector<int32_t>{69, 0, 41}, 0, std::vector<int32_t>{0});
  const auto backend = Make();
  const Rows out = backend->Allocate(3, 3, DType::kF32).value();
  for (const DType dtype : kTypes) {
    const Matrix& matrix = *backend->LoadMatrix({TensorOf(table, 3, dtype)}).value();
    RunStep(*backend, [&] { backend->Embed(matrix, out); }, batch);
    EXPECT_TRUE(AllNear(backend->Read(out), {207, 208, 209, 0, 1, 2, 123, 124, 125}, 0));
  }
}

// 1e5 would be infinite in f16.
TEST_P(BackendTest, AddNormOnKnownValuesAndALargeResidual) {
  const auto backend = Make();
  const Rows residual = RowsOf(*backend, {1, 2, 3e5F, 0}, 2);
  const Rows delta = RowsOf(*backend, {2, 2, 0, -4e5F}, 2);
  const Rows weight = RowsOf(*backend, {1, 2}, 2);
  RunStep(*backend, [&] { backend->AddNorm(residual, delta, weight, 3.5F, delta); });
  EXPECT_TRUE(AllNear(backend->Read(residual), {3, 4, 3e5F, -4e5F}, 0));
  EXPECT_TRUE(AllNear(backend->Read(delta), {0.75F, 2, 0.8485281F, -2.2627417F}, 1e-6F));
}

TEST_P(BackendTest, AddNormOfWideRowsIntoOperands) {
  const auto run = [](Backend& backend, int width) {
    const Rows residual = RowsOf(backend, RandomFloats(2 * width, 1), width);
    const Rows hidden =
        RowsOf(backend, std::vector<float>(2 * width, 0.5F), width, backend.OperandType());
    const Rows weight = RowsOf(backend, RandomFloats(width, 2, 0.4F), width);
    RunStep(backend, [&] { backend.AddNorm(residual, hidden, weight, 1e-5F, hidden); });
    return backend.Read(hidden);
  };
  const auto backend = Make();
  for (const int width : {129, 4096, 5121}) {
    EXPECT_TRUE(AllNear(run(*backend, width), run(*MakeReferenceBackend(), width),
                        1e-6F + RoundingOf(backend->OperandType())));
  }
}

TEST_P(BackendTest, PassesTheSelfCheck) {
  const std::vector<DType>& kv_types = GetParam().kv_types;
  EXPECT_OK(SelfCheck(*Make(), {.kv_types = kv_types}));
  for (const auto& [group, dim] :
       {std::pair(1, 32), {3, 64}, {1, 96}, {7, 128}, {16, 128}, {2, 256}}) {
    EXPECT_OK(SelfCheck(
        *Make(1),
        {.queries = 2 + 128 / group, .group = group, .head_dim = dim, .kv_types = kv_types}));
  }
}

}  // namespace
}  // namespace sardine
