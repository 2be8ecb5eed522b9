// Products, experts, norms, embeddings, pooling and the self-check.
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/reference/reference_backend.h"
#include "kernels/reference/self_check.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels {
namespace {

constexpr std::array kTypes = {DType::kF32, DType::kF16, DType::kBf16};

TEST_P(BackendTest, LinearOnKnownValues) {
  MatrixSource source = {TensorOf(std::vector<float>{1, 2, 3, -4}, 2, DType::kBf16), {0.5F, 1}};
  EXPECT_TRUE(AllNear(Linear(*Make(), source, {1, -1}), {-0.5F, 8}, 0));
  source.activation = Activation::kSilu;
  source.gated = true;  // silu(-0.5) * 8, and gates far enough out to overflow a careless exp.
  EXPECT_TRUE(AllNear(Linear(*Make(), source, {1, -1, -500, 0, 200, 150}), {-1.5101627F, 0, 500.5F},
                      1e-6F));
}

// The values at 1 and -2 are PyTorch's. The rest are too far out for a careless formula.
TEST_P(BackendTest, ActivationsOnKnownValues) {
  const std::vector<float> in = {1, -2, 0, 16384, -16384};
  const std::vector<std::pair<Activation, std::vector<float>>> cases = {
      {Activation::kSilu, {0.7310586F, -0.2384058F, 0, 16384, 0}},
      {Activation::kGelu, {0.8413447F, -0.0455003F, 0, 16384, 0}},
      {Activation::kGeluTanh, {0.8411920F, -0.0454023F, 0, 16384, 0}},
      {Activation::kTanh, {0.9242343F, -1.5231883F, 0, 2, -2}}};
  for (const auto& [activation, want] : cases) {
    const MatrixSource source = {.weights = TensorOf(std::vector<float>{1}, 1, DType::kBf16),
                                 .activation = activation,
                                 .cap = 2};
    EXPECT_TRUE(AllNear(Linear(*Make(), source, in), want, 1e-6F));
    EXPECT_TRUE(std::isnan(Linear(*Make(), source, {NAN})[0]));
  }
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
    MatrixSource source = RandomMatrix(outputs, inputs, dtype, random() % 2, random() % 2, round);
    source.activation = static_cast<Activation>(round % 5);
    const std::vector<float> in = Rounded(RandomFloats(rows * inputs, 1000 + round), operands);
    ASSERT_TRUE(AllNear(Linear(*backend, source, in),
                        Linear(*reference::MakeReferenceBackend(), source, in),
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
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 17, 33, 65}) {
      const int first = rows;
      const std::vector<float> part(&in[first * kInputs], &in[(first + rows) * kInputs]);
      ASSERT_TRUE(SameBits(Linear(*backend, matrix, part),
                           std::span(whole).subspan(first * kOutputs, rows * kOutputs)));
    }
  }
}

// Expert i gives 10^i. The rows have a tie for second place, a tie of all, and a fault.
TEST_P(BackendTest, ExpertsOnKnownValues) {
  ExpertsSource source = {.routing = {.chosen = 2}, .max_rows = 3};
  for (const float gain : {1.0F, 10.0F, 100.0F}) {
    source.gate_up.push_back({TensorOf(std::vector<float>{1, 1}, 1, DType::kBf16), {}, true});
    source.down.push_back({TensorOf(std::vector<float>{gain}, 1, DType::kBf16)});
  }
  const std::vector<float> scores = {0, 0, std::log(2.0F), 5, 5, 5, 0, NAN, 0};
  for (const bool renormalize : {false, true}) {
    source.routing.renormalize = renormalize;
    std::vector<float> got = Mix(*Make(), source, {1, 1, 1}, scores);
    EXPECT_TRUE(std::isnan(got.back()));
    got.pop_back();
    EXPECT_TRUE(AllNear(got, {renormalize ? 67 : 50.25F, renormalize ? 5.5F : 11 / 3.0F}, 3e-5F));
  }
}

TEST_P(BackendTest, ExpertsMatchTheReferenceAndARowHasTheSameBitsAlone) {
  const DType operands = Make()->OperandType();
  for (const auto& [rows, count, chosen] : {std::tuple(150, 3, 2), {9, 40, 8}, {20, 4, 4}}) {
    constexpr int kWidth = 35;
    ExpertsSource source = RandomExperts(count, kWidth, 19, DType::kBf16, rows);
    if (operands == DType::kF16) source = RandomExperts(count, kWidth, 19, operands, rows);
    source.routing.chosen = chosen;
    source.max_rows = rows;
    const std::vector<float> in = Rounded(RandomFloats(rows * kWidth, 1), operands);
    const std::vector<float> scores = RandomFloats(rows * count, 2, 2);
    const std::vector<float> got = Mix(*Make(3), source, in, scores);
    EXPECT_TRUE(AllNear(got, Mix(*reference::MakeReferenceBackend(), source, in, scores),
                        ProductTolerance(operands) + RoundingOf(operands)));
    EXPECT_TRUE(SameBits(
        Mix(*Make(1), source, {in.end() - kWidth, in.end()}, {scores.end() - count, scores.end()}),
        std::span(got).last(kWidth)));
  }
}

TEST_P(BackendTest, EachHeadGoesThroughItsOwnMatrixWithTheSameBitsAlone) {
  constexpr int kHeads = 3;
  constexpr int kPassed = 5;
  constexpr int kInputs = 37;
  constexpr int kOutputs = 21;
  const DType operands = Make()->OperandType();
  std::vector<MatrixSource> sources(kHeads);
  for (int i = 0; i < kHeads; ++i)
    sources[i] = RandomMatrix(kOutputs, kInputs, operands, false, false, i);
  const auto run = [&](Backend& backend, const std::vector<float>& values) {
    const DType own = backend.OperandType();
    const Owned<Rows> in = RowsOf(backend, values, kHeads * (kPassed + kInputs), own);
    const Owned<Rows> out = backend.Allocate(in->count, kHeads * (kPassed + kOutputs), own).value();
    const Owned<Rows> inputs = backend.Allocate(in->count * kHeads, kInputs, own).value();
    const Owned<Rows> outputs = backend.Allocate(in->count * kHeads, kOutputs, own).value();
    const Owned<HeadMatrices> matrices = backend.LoadByHead(sources, in->count).value();
    RunStep(backend, [&] { backend.LinearByHead(in, matrices, kPassed, {inputs, outputs}, out); });
    return backend.Read(out);
  };
  const std::vector<float> in =
      Rounded(RandomFloats(131 * kHeads * (kPassed + kInputs), 1, 0.25F), operands);
  const std::vector<float> got = run(*Make(3), in);
  EXPECT_TRUE(AllNear(got, run(*reference::MakeReferenceBackend(), in),
                      ProductTolerance(operands) + RoundingOf(operands)));
  EXPECT_TRUE(SameBits(run(*Make(1), {in.end() - kHeads * (kPassed + kInputs), in.end()}),
                       std::span(got).last(kHeads * (kPassed + kOutputs))));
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
  const Owned<Rows> out = backend->Allocate(3, 3, DType::kF32).value();
  for (const DType dtype : kTypes) {
    const Owned<Matrix> matrix = backend->LoadMatrix({TensorOf(table, 3, dtype)}).value();
    RunStep(*backend, [&] { backend->Embed(matrix, {}, out); }, batch);
    EXPECT_TRUE(AllNear(backend->Read(out), {207, 208, 209, 0, 1, 2, 123, 124, 125}, 0));
  }
}

TEST_P(BackendTest, EmbedScalesAndAddsByPositionOrSegment) {
  Batch batch = {.segments = {1, 0}};
  batch.Append(std::vector<int32_t>{3, 0}, 1, std::vector<int32_t>{0});
  const auto backend = Make();
  const Owned<Matrix> table =
      backend->LoadMatrix({TensorOf(std::vector<float>{1, 2, 3, 4}, 1, DType::kBf16)}).value();
  const Owned<Rows> out = backend->Allocate(2, 1, DType::kF32).value();
  const auto embed = [&] {
    backend->Embed(table, {.scale = 100}, out);
    backend->Embed(table, {Lookup::kPosition, 10, true}, out);
    backend->Embed(table, {Lookup::kSegment, 1, true}, out);
  };
  RunStep(*backend, embed, batch);
  EXPECT_TRUE(AllNear(backend->Read(out), {422, 131}, 0));
  batch.position_ids = {3, 3};
  RunStep(*backend, embed, batch);
  EXPECT_TRUE(AllNear(backend->Read(out), {442, 141}, 0));
}

TEST_P(BackendTest, PoolOnKnownValues) {
  Batch batch = {.pooled = {{1, 4}, {0, 1}, {3, 6}}};
  batch.Append(std::vector<int32_t>(6), 0, std::vector<int32_t>{0});
  const auto backend = Make();
  const Owned<Rows> in = RowsOf(*backend, {7, -1, -2, -6, NAN, 0}, 1, backend->OperandType());
  const Owned<Rows> out = backend->Allocate(3, 1, DType::kF32).value();
  for (const auto& [pooling, first] : {std::pair(Pooling::kMean, -3.0F), {Pooling::kMax, -1}}) {
    RunStep(*backend, [&] { backend->Pool(in, pooling, out); }, batch);
    EXPECT_TRUE(AllNear(backend->Read(out->First(2)), {first, 7}, 1e-6F));
    EXPECT_TRUE(std::isnan(backend->Read(out)[2]));
  }
}

// The second row's mean is far larger than its spread.
TEST_P(BackendTest, LayerNormOnKnownValuesWithAndWithoutAResidual) {
  const auto backend = Make();
  const Owned<Rows> residual = RowsOf(*backend, {1, 2, 1e5F, 1e5F}, 2);
  const Owned<Rows> delta = RowsOf(*backend, {0, 3, 2, -2}, 2);
  const Owned<Rows> weight = RowsOf(*backend, {1, 2}, 2);
  const Owned<Rows> bias = RowsOf(*backend, {10, 20}, 2);
  Norm norm = {weight, bias, 12, /*centered=*/true,
               /*into_residual=*/true};
  RunStep(*backend, [&] { backend->AddNorm(residual, delta, norm, delta); });
  EXPECT_TRUE(AllNear(backend->Read(delta), {9.5F, 21, 10.5F, 19}, 2e-6F));
  EXPECT_EQ(backend->Read(residual), backend->Read(delta));
  norm.into_residual = false;
  norm.epsilon = 0;
  RunStep(*backend, [&] { backend->AddNorm({}, delta, norm, delta); });
  EXPECT_TRUE(AllNear(backend->Read(delta), {9, 22, 9, 22}, 4e-6F));
}

// 1e5 would be infinite in f16.
TEST_P(BackendTest, AddNormOnKnownValuesAndALargeResidual) {
  const auto backend = Make();
  const Owned<Rows> residual = RowsOf(*backend, {1, 2, 3e5F, 0}, 2);
  const Owned<Rows> delta = RowsOf(*backend, {2, 2, 0, -4e5F}, 2);
  const Owned<Rows> weight = RowsOf(*backend, {1, 2}, 2);
  RunStep(*backend, [&] { backend->AddNorm(residual, delta, {weight, {}, 3.5F}, delta); });
  EXPECT_TRUE(AllNear(backend->Read(residual), {3, 4, 3e5F, -4e5F}, 0));
  EXPECT_TRUE(AllNear(backend->Read(delta), {0.75F, 2, 0.8485281F, -2.2627417F}, 1e-6F));
}

TEST_P(BackendTest, AddNormOfWideRowsIntoOperands) {
  const auto run = [](Backend& backend, int width, bool centered) {
    const Owned<Rows> residual = RowsOf(backend, RandomFloats(2 * width, 1), width);
    const Owned<Rows> hidden =
        RowsOf(backend, std::vector<float>(2 * width, 0.5F), width, backend.OperandType());
    const Owned<Rows> weight = RowsOf(backend, RandomFloats(width, 2, 0.4F), width);
    const Norm norm = {weight, {}, 1e-5F, centered};
    RunStep(backend, [&] { backend.AddNorm(residual, hidden, norm, hidden); });
    return backend.Read(hidden);
  };
  const auto backend = Make();
  for (const int width : {129, 4096, 5121}) {
    for (const bool centered : {false, true}) {
      const float long_sums = centered ? 2 : 1;  // Each adds its own error.
      EXPECT_TRUE(AllNear(run(*backend, width, centered),
                          run(*reference::MakeReferenceBackend(), width, centered),
                          long_sums * 1e-6F + RoundingOf(backend->OperandType())));
    }
  }
}

TEST_P(BackendTest, PassesTheSelfCheck) {
  const std::vector<DType>& kv_types = GetParam().kv_types;
  EXPECT_OK(reference::SelfCheck(*Make(), {.kv_types = kv_types}));
  for (const auto& [group, dim] :
       {std::pair(1, 32), {3, 64}, {1, 96}, {7, 128}, {16, 128}, {2, 256}}) {
    EXPECT_OK(reference::SelfCheck(
        *Make(1),
        {.queries = 2 + 128 / group, .group = group, .head_dim = dim, .kv_types = kv_types}));
  }
}

}  // namespace
}  // namespace sardine::kernels
