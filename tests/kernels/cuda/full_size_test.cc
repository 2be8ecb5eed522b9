// The other tests cut their work for a few multiprocessors. These fill the whole device, where
// blocks compete for one multiprocessor and for memory, and hold it to the bits of one.
#include <cmath>

#include "kernels/pieces.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/cuda/adapted_product.h"
#include "tests/kernels/cuda/scene.h"
#include "tests/kernels/cuda/single_tokens.h"

namespace sardine::kernels::gpu {
namespace {

// The emulator takes them smaller, and then shows only that the tests themselves work.
int ShrinkOf(const Backend& backend) {
  return backend.Name().starts_with("cuda/emulator") ? 16 : 1;
}

TEST_P(BackendTest, AttentionOnTheWholeDeviceHasTheBitsOfOneMultiprocessor) {
  const int shrink = ShrinkOf(*Make());
  const int kv_heads = std::max(1, 8 / shrink);
  for (const auto& [sequences, queries, dtype] : {std::tuple(2, 1024, DType::kScaled16),
                                                  {16, 1, DType::kScaled16},
                                                  {1, 1024, DType::kInt8},
                                                  {4, 16, DType::kInt8}}) {
    Scene scene = {{4 * kv_heads, kv_heads, 128, 0.3F}, {}, CeilDiv(queries, shrink), dtype};
    for (int i = 0; i < sequences; ++i) scene.lengths.push_back((1100 + 97 * i) / shrink);
    const auto whole = Make(0);
    const auto one = Make(1);
    const std::vector<float> want = scene.Store(*one)();
    const auto attend = scene.Store(*whole);
    for (int round = 0; round < 3; ++round) ASSERT_TRUE(SameBits(attend(), want));
  }
}

// Each is a graph, and the rows that go together differ from split to split.
TEST_P(BackendTest, RowsThatSharePagesHaveTheBitsOfRowsWithTheirOwn) {
  const auto backend = Make(0);
  const bool small = ShrinkOf(*backend) > 1;
  std::mt19937 random(backend->OperandType() == DType::kF16 ? 1 : 2);
  const auto pick = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < (small ? 4 : 12); ++round) {
    const int kv_heads = small ? 1 : 2;
    Scene scene = {.spec = {kv_heads * pick({1, 3, 7}), kv_heads, small ? 32 : pick({64, 128, 256}),
                            0.3F, round % 3 == 2 ? Band::SlidingWindow(600) : Band::Causal()},
                   .queries = pick({1, 2, 5}),
                   .kv_dtype = GetParam().kv_types[round % GetParam().kv_types.size()]};
    for (int i = 0; i < (small ? 4 : 20); ++i) {
      scene.lengths.push_back(1026 + 9 * i);
      scene.common.push_back(pick({500, 512, 1020, 1024, 1024}));
    }
    const std::vector<float> got = scene.Store(*backend)();
    scene.shares = false;
    ASSERT_TRUE(SameBits(got, scene.Store(*backend)())) << "round " << round;
  }
}

// Both kinds are spread over blocks, through the same slots.
TEST_P(BackendTest, OpenAndCausalSequencesInOneStepHaveTheBitsOfEachKindAlone) {
  const auto backend = Make(0);
  for (const auto& [queries, dim] : {std::pair(1, 64), {5, 72}, {40, 80}}) {
    Scene scene = {{2, 1, dim, 0.3F, Band::SlidingWindow(70)}, {520, 530, 540, 550}, queries};
    scene.open = {1, 0, 0, 1};
    const std::vector<float> causal = scene.Store(*backend)();
    scene.spec.opens = true;
    const std::vector<float> mixed = scene.Store(*backend)();
    scene.spec.opens = false;
    scene.spec.mask.right = Band::kUnbounded;
    const std::vector<float> both_ways = scene.Store(*backend)();
    EXPECT_EQ(causal == both_ways, queries == 1);
    const size_t size = mixed.size() / scene.open.size();
    for (size_t i = 0; i < scene.open.size(); ++i) {
      const std::span<const float> want = scene.open[i] != 0 ? both_ways : causal;
      EXPECT_TRUE(SameBits(std::span(mixed).subspan(i * size, size), want.subspan(i * size, size)))
          << "sequence " << i << " with " << queries << " queries";
    }
  }
}

// The inputs pick out one weight each. Most of these scales are beyond the range of f16.
TEST_P(BackendTest, EveryQuantizedWeightReachesTheProductExactly) {
  constexpr int kInputs = 41;
  constexpr int kOutputs = 131;
  std::vector<float> weights = RandomFloats(kOutputs * kInputs, 1);
  for (int i = 0; i < std::ssize(weights); ++i)
    weights[i] = std::ldexp(weights[i], i / kInputs - 65);
  std::vector<float> identity(kInputs * kInputs);
  for (int i = 0; i < kInputs; ++i) identity[i * kInputs + i] = 1;
  const auto backend = Make();
  const Owned<Rows> in = RowsOf(*backend, identity, kInputs, backend->OperandType());
  const Owned<Rows> out = backend->Allocate(kInputs, kOutputs, DType::kF32).value();
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    const MatrixSource source = {.weights = TensorOf(weights, kInputs, DType::kF32),
                                 .quantization = quantization};
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    RunStep(*backend, [&] { backend->Linear(in, *matrix, out); });
    std::vector<float> want(weights.size());
    for (int output = 0; output < kOutputs; ++output) {
      const float* given = &weights[output * kInputs];
      const std::vector<float> row =
          AsQuantizedWeights({given, given + kInputs}, kInputs, quantization);
      for (int i = 0; i < kInputs; ++i) want[i * kOutputs + output] = row[i];
    }
    EXPECT_TRUE(AllNear(backend->Read(out), want, 0)) << NameOf(quantization);
  }
}

// A row that sees one key gives its value.
TEST_P(BackendTest, AnInt8CacheOnAGpuHasTheRangeOfItsOperands) {
  constexpr int kDim = 64;
  const auto backend = Make();
  const DType operands = backend->OperandType();
  const Owned<KvCache> cache = backend->AllocateKv({1, 1, kDim, DType::kInt8}, 1).value();
  const KvLayer kv = {cache.get()};
  const AttentionSpec spec = {1, 1, kDim};
  Batch batch;
  batch.Append(std::vector<int32_t>(1), 0, std::vector<int32_t>(1));
  for (const float largest : {0.0F, 1e-3F, 1.0F, 6e4F, 1e5F}) {
    const std::vector<float> value = Rounded(RandomFloats(kDim, 1, largest), operands);
    std::vector<float> row(2 * kDim);
    row.insert(row.end(), value.begin(), value.end());
    const Owned<Rows> qkv = RowsOf(*backend, row, 3 * kDim, operands);
    const Owned<Rows> out = backend->Allocate(1, kDim, operands).value();
    const auto operations = [&] {
      backend->RopeStore(qkv, {}, kv);
      backend->Attend(qkv, 0, kv, out);
    };
    RunStep(*backend, operations, batch, {&spec, 1});
    const float error = 0.5F / 127 + 2 * RoundingOf(DType::kF16) + RoundingOf(operands);
    const std::vector<float> got = backend->Read(out);
    if (largest > 65504 && operands == DType::kF16) {
      EXPECT_TRUE(std::isnan(got[0]));
    } else {
      EXPECT_TRUE(AllNear(got, value, largest * error)) << largest;
    }
  }
}

TEST_P(BackendTest, AProductOnTheWholeDeviceHasTheBitsOfOneMultiprocessor) {
  const int size = 4096 / ShrinkOf(*Make());
  const auto last_rows = [&](Backend& backend, Quantization quantization,
                             const std::vector<int>& counts) {
    const DType dtype = backend.OperandType();
    MatrixSource source = RandomMatrix(size, size, dtype, true, true, 1);
    source.quantization = quantization;
    const Owned<Matrix> matrix = backend.LoadMatrix(source).value();
    const Owned<Rows> in = RowsOf(backend, RandomFloats(size / 2 * size, 2), size, dtype);
    const Owned<Rows> out = backend.Allocate(in->count, size, dtype).value();
    std::vector<std::vector<float>> results;
    for (const int rows : counts) {
      RunStep(backend, [&] {
        backend.Linear(in->Slice(in->count - rows, rows), *matrix, out->First(rows));
      });
      results.push_back(backend.Read(out->First(rows)));
    }
    return results;
  };
  for (const auto quantization : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    const std::vector<float> want = last_rows(*Make(1), quantization, {size / 2})[0];
    for (const auto& got : last_rows(*Make(0), quantization, {size / 2, 64, 32, 16, 1})) {
      EXPECT_TRUE(SameBits(got, std::span(want).last(got.size())))
          << got.size() / size << " rows, quantized to " << NameOf(quantization);
    }
  }
}

// With one multiprocessor, these counts of rows take each of the five tiles. The inputs are more
// than a block of Shrink takes at once.
TEST_P(BackendTest, AdaptersOnTheWholeDeviceHaveTheBitsOfOneMultiprocessorWithEachTile) {
  constexpr int kInputs = 2080;
  const int shrink = ShrinkOf(*Make());
  const int outputs = 1 + 2 * (144 / shrink);
  const int rows = shrink > 1 ? 70 : 1000;
  const DType dtype = Make()->OperandType();
  const auto first_rows = [&](Backend& backend, const MatrixSource& source,
                              const std::vector<int>& counts) {
    const AdaptedProduct product(backend, source, rows);
    const Owned<Adapter> loaded[] = {
        product.Load({{{0, outputs}, 16}, {{outputs, 2 * outputs}, 3}}, 1),
        product.Load({{{3, 5}, 1}, {{7, outputs + 2}, 40}}, 2), product.Load({}, 3)};
    std::vector<const Adapter*> adapters(rows);
    for (int row = 0; row < rows; ++row) {
      if (row % 7 != 1) adapters[row] = loaded[row % 5 % 3].get();
    }
    std::vector<std::vector<float>> results;
    results.reserve(counts.size());
    for (const int count : counts) results.push_back(product.Run(std::span(adapters).first(count)));
    return results;
  };
  const MatrixSource plain = RandomMatrix(outputs, kInputs, dtype, true, true, 1);
  MatrixSource in_pieces = plain;  // Whose first piece needs scratch too.
  in_pieces.weights = Stacked(std::vector{
      RandomCodes(CodingOf(Quantization::kInt4), outputs, kInputs, 1, /*shuffled=*/true),
      Sliced(plain.weights, 0, outputs)});
  for (const MatrixSource& source : {plain, in_pieces}) {
    const std::vector<float> want = first_rows(*Make(0), source, {rows})[0];
    const auto exact = first_rows(*reference::MakeReferenceBackend(), Widened(source), {rows});
    EXPECT_TRUE(AllNear(want, exact[0], 2 * ProductTolerance(dtype)));
    for (const auto& got : first_rows(*Make(1), source, {rows, 40, 20, 11, 1})) {
      EXPECT_TRUE(SameBits(got, std::span(want).first(got.size()))) << got.size() / outputs;
    }
  }
}

// As a picture's vectors reach the residual. The steps look like decodes, and so are graphs.
TEST_P(BackendTest, RowsThatWereWrittenReachOnlyTheirSliceWhateverItsBucket) {
  constexpr int kWidth = 13;
  constexpr int kRows = 12;
  const auto backend = Make(0);
  std::vector<float> want = RandomFloats(kRows * kWidth, 1);
  const Owned<Rows> residual = RowsOf(*backend, want, kWidth);
  const Owned<Rows> given = backend->Allocate(kRows, kWidth, DType::kF32).value();
  Batch batch = {.tables = {}};
  while (batch.rows() < kRows) batch.AppendRows(std::vector<int32_t>(1), 5);
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const int rows = 1 + random() % 7;
    const Rows from = given->Slice(random() % 2 * (kRows - rows), rows);
    const int first = random() % 3 * (kRows - rows) / 2;
    const bool add = random() % 2 == 0;
    const std::vector<float> vectors = RandomFloats(from.size(), 2 + round);
    backend->Write(vectors, from);
    const auto operations = [&] {
      backend->Gate(residual, {}, {.scale = -1}, residual);
      backend->Gate(from, {}, {.add = add}, residual->Slice(first, rows));
    };
    RunStep(*backend, operations, batch);
    for (float& x : want) x = -x;
    for (int i = 0; i < from.size(); ++i) {
      float& x = want[first * kWidth + i];
      x = add ? x + vectors[i] : vectors[i];
    }
    ASSERT_TRUE(SameBits(backend->Read(residual), want)) << "round " << round;
  }
}

// The atomics that group the rows come in another order each time.
TEST_P(BackendTest, ExpertsOnTheWholeDeviceHaveTheBitsOfARowAlone) {
  const auto backend = Make(0);
  const int shrink = ShrinkOf(*backend);
  const int rows = 2048 / shrink;
  const Mixture mixture(*backend,
                        {128 / shrink, 8 / std::min(shrink, 4), 512 / shrink, 192 / shrink, rows});
  const std::vector<float> want = mixture.Result(rows);
  for (const int count : {rows, rows / 2, rows / 4, rows / 8, 5, 1}) {
    const std::vector<float> got = mixture.Result(count);
    EXPECT_TRUE(SameBits(got, std::span(want).last(got.size()))) << count << " rows";
  }
}

TEST_P(BackendTest, AReplayedGraphHasTheBitsOfPlainLaunches) {
  const auto backend = Make(0);
  const SingleTokens steps(*backend);
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const int sequences = 1 + random() % SingleTokens::kMostSequences;
    const Batch batch = SingleTokens::RandomBatch(sequences, random() % (sequences + 1), random);
    const std::vector<float> got = steps.Run(batch);
    const std::vector<float> want = steps.Run(SingleTokens::WithPrefill(batch));
    ASSERT_TRUE(AllNear(got, want, 0)) << "round " << round;
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
