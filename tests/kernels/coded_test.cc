// Products, embeddings and experts with weights that are stored quantized, in every coding.
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/pieces.h"
#include "kernels/random_codes.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/reference/self_check.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels {
namespace {

class CodedTest : public BackendTest {
 protected:
  static bool OnCpu() { return Make(1)->OperandType() == DType::kF32; }

  // A CPU rounds the inputs as the reference does, and a GPU does not.
  static std::vector<float> Expected(const MatrixSource& source, const std::vector<float>& in) {
    return Linear(*reference::MakeReferenceBackend(), OnCpu() ? source : Widened(source), in);
  }
};

TensorSource CodesOf(const NamedCoding& named, int rows, int inputs, uint64_t seed, bool shuffled) {
  return RandomCodes(named.coding, rows, inputs, seed,
                     shuffled && named.coding.levels != Levels::kE4M3);
}

// One of the samples, or plain weights.
TensorSource AnyForm(int rows, int inputs, DType plain, std::mt19937& random) {
  const std::vector<NamedCoding> codings = SampleCodings();
  const size_t which = random() % (codings.size() + 3);
  if (which >= codings.size())
    return RandomMatrix(rows, inputs, plain, false, false, random()).weights;
  const bool shuffled = random() % 3 == 0;
  return CodesOf(codings[which], rows, inputs, random(), shuffled);
}

std::vector<float> Decoded(const TensorSource& tensor) {
  std::vector<float> all(tensor.rows * tensor.columns);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    EXPECT_OK(
        ReadWidened(tensor, row, std::span(all).subspan(row * tensor.columns, tensor.columns)));
  }
  return all;
}

TEST_P(CodedTest, EmbedGivesExactlyTheWeightsThatTheCodesStandFor) {
  constexpr int kRows = 37;
  constexpr int kWidth = 299;
  Batch batch;
  std::vector<int32_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  batch.Append(ids, 0, std::vector<int32_t>{0, 1, 2});
  const auto backend = Make();
  const Owned<Rows> out = backend->Allocate(kRows, kWidth, DType::kF32).value();
  uint64_t seed = 0;
  for (const NamedCoding& named : SampleCodings()) {
    const TensorSource table = CodesOf(named, kRows, kWidth, seed, seed % 2 == 0);
    ++seed;
    const Owned<Matrix> matrix = backend->LoadMatrix({table}).value();
    RunStep(*backend, [&] { backend->Embed(matrix, {}, out); }, batch);
    EXPECT_TRUE(AllNear(backend->Read(out), Decoded(table), 0)) << named.name;
  }
}

// An input of 126 alone in its group is exact on a CPU too, and picks out one weight.
TEST_P(CodedTest, EachWeightReachesTheProduct) {
  constexpr int kRows = 19;
  constexpr int kWidth = 70;
  std::vector<float> in(kWidth * kWidth);
  for (int i = 0; i < kWidth; ++i) in[i * kWidth + i] = 126;
  const auto backend = Make();
  for (const NamedCoding& named : SampleCodings()) {
    const TensorSource weights = CodesOf(named, kRows, kWidth, 1, /*shuffled=*/true);
    const std::vector<float> all = Decoded(weights);
    std::vector<float> want(all.size());
    for (int i = 0; i < std::ssize(all); ++i) want[i % kWidth * kRows + i / kWidth] = 126 * all[i];
    EXPECT_TRUE(AllNear(Linear(*backend, MatrixSource{weights}, in), want, 2e-5F)) << named.name;
  }
}

TEST_P(CodedTest, LinearMatchesTheReferenceOnRandomShapes) {
  std::mt19937 random(5);
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  for (const NamedCoding& named : SampleCodings()) {
    for (int turn = 0; turn < 3; ++turn) {
      const int rows = 1 + random() % (turn == 2 ? 110 : 9);
      const int inputs = 1 + random() % (turn == 0 ? 1400 : 100);
      const int outputs = 1 + random() % (turn == 1 ? 300 : 40);
      MatrixSource source = RandomMatrix(outputs, inputs, operands, turn != 1, random() % 2, turn);
      source.weights = CodesOf(named, source.weights.rows, inputs, random(), turn == 2);
      const std::vector<float> in = Rounded(RandomFloats(rows * inputs, random()), operands);
      ASSERT_TRUE(
          AllNear(Linear(*backend, source, in), Expected(source, in), ProductTolerance(operands)))
          << named.name << ": " << rows << " x " << inputs << " x " << outputs;
    }
  }
}

// As queries, keys and values are, and a gate and its up projection.
TEST_P(CodedTest, PartsInDifferentFormsMakeOneProduct) {
  std::mt19937 random(6);
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  for (int round = 0; round < 24; ++round) {
    const bool gated = round % 2 == 0;
    const int rows = 1 + random() % 40;
    const int inputs = 1 + random() % 150;
    const int size = 1 + random() % 45;
    std::vector<TensorSource> parts;
    for (const int each :
         gated ? std::vector{size, size} : std::vector{4 * size, 2 * size, 2 * size}) {
      parts.push_back(AnyForm(each, inputs, operands, random));
    }
    MatrixSource source =
        RandomMatrix(gated ? size : 8 * size, inputs, operands, true, gated, round);
    source.weights = Stacked(parts);
    if (OnCpu() && round % 4 < 2) source.quantization = Quantization::kInt16;
    const std::vector<float> in = Rounded(RandomFloats(rows * inputs, round), operands);
    ASSERT_TRUE(
        AllNear(Linear(*backend, source, in), Expected(source, in), ProductTolerance(operands)))
        << "round " << round;
  }
}

TEST_P(CodedTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kInputs = 280;
  constexpr int kOutputs = 21;
  const std::vector<float> in = RandomFloats(101 * kInputs, 1);
  const auto alone = Make(1);
  const auto backend = Make(3);
  uint64_t seed = 0;
  for (const NamedCoding& named : SampleCodings()) {
    const MatrixSource source = {CodesOf(named, kOutputs, kInputs, seed, seed % 3 == 0)};
    ++seed;
    const std::vector<float> whole = Linear(*alone, source, in);
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    for (const int rows : {1, 2, 9, 17, 33}) {
      const std::vector<float> part(&in[rows * kInputs], &in[2 * rows * kInputs]);
      ASSERT_TRUE(SameBits(Linear(*backend, matrix, part),
                           std::span(whole).subspan(rows * kOutputs, rows * kOutputs)))
          << named.name << ", " << rows << " rows";
    }
  }
}

// Held to the backend's own products: between the two, a last bit may decide how an input rounds.
TEST_P(CodedTest, ExpertsMayEachHaveTheirOwnFormsAndOrders) {
  constexpr int kRows = 60;
  constexpr int kWidth = 35;
  constexpr int kInner = 41;
  constexpr int kExperts = 5;
  std::mt19937 random(7);
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  const std::vector<float> in = Rounded(RandomFloats(kRows * kWidth, 1), operands);
  std::vector<float> scores(kRows * kExperts);
  for (int row = 0; row < kRows; ++row) {
    scores[row * kExperts + row % kExperts] = scores[row * kExperts + (row + 2) % kExperts] = 1;
  }
  for (int round = 0; round < 4; ++round) {
    ExpertsSource source = RandomExperts(kExperts, kWidth, kInner, operands, round);
    source.routing.chosen = 2;
    source.routing.renormalize = true;
    source.max_rows = kRows;
    std::vector<float> want(in.size());
    for (int expert = 0; expert < kExperts; ++expert) {
      // In the first round all are alike but for their orders, which one launch of a GPU takes.
      const auto form = [&](int rows, int inputs) {
        return round == 0 ? CodesOf(SampleCodings()[1], rows, inputs, random(), true)
                          : AnyForm(rows, inputs, operands, random);
      };
      const std::vector<TensorSource> gate_and_up = {form(kInner, kWidth), form(kInner, kWidth)};
      source.gate_up[expert].weights = Stacked(gate_and_up);
      source.down[expert].weights = form(kWidth, kInner);
      const std::vector<float> all = Linear(*backend, source.down[expert],
                                            Linear(*backend, source.gate_up[expert], in, operands));
      for (size_t i = 0; i < all.size(); ++i)
        want[i] += scores[i / kWidth * kExperts + expert] / 2 * all[i];
    }
    const std::vector<float> got = Mix(*backend, source, in, scores);
    EXPECT_TRUE(AllNear(got, want, 1e-6F)) << round;
    EXPECT_TRUE(SameBits(Mix(*Make(1), source, {in.end() - kWidth, in.end()},
                             {scores.end() - kExperts, scores.end()}),
                         std::span(got).last(kWidth)));
  }
}

TEST_P(CodedTest, AnInputThatIsNotFiniteSpoilsItsOwnRowAlone) {
  constexpr int kWidth = 40;
  std::vector<float> in = RandomFloats(3 * kWidth, 2);
  in[35] = NAN;
  in[2 * kWidth + 3] = INFINITY;
  const auto backend = Make();
  for (const NamedCoding& named : SampleCodings()) {
    const std::vector<float> got =
        Linear(*backend, MatrixSource{CodesOf(named, 2, kWidth, 1, true)}, in);
    for (int i = 0; i < 3 * 2; ++i) EXPECT_EQ(std::isfinite(got[i]), i / 2 == 1) << named.name;
  }
}

TEST_P(CodedTest, PassesTheSelfCheck) {
  reference::SelfCheckSizes sizes = {.kv_types = {}};
  for (const NamedCoding& named : SampleCodings()) sizes.codings.push_back(named.coding);
  EXPECT_OK(reference::SelfCheck(*Make(), sizes));
}

INSTANTIATE_TEST_SUITE_P(All, CodedTest, testing::ValuesIn(AllBackends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sardine::kernels
