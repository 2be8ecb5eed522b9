// Products that give each row its adapter's terms.
#include <cmath>
#include <numeric>
#include <set>

#include "base/integers.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/adapter_cases.h"

namespace sardine::kernels {
namespace {

constexpr int kAdaptedForms = 16;

// Only a CPU rounds terms that the operands' type holds. A gate multiplies that error by a sum of
// up to 4.
float AdaptedTolerance(const AdaptedCase& c, int adapter, DType operands) {
  const bool rounds = operands == DType::kF32 && adapter != c.kBase &&
                      c.adapters[adapter].quantization == Quantization::kInt16;
  const float rounding = rounds ? 2 * RoundingOf(DType::kF16) : 0;
  return ProductTolerance(operands) + (c.matrix.gated ? 4 * rounding : rounding);
}

testing::AssertionResult RowsNear(const std::vector<float>& got, const std::vector<float>& want,
                                  const AdaptedCase& c, DType operands) {
  const int outputs = c.matrix.outputs();
  int64_t at = 0;
  for (const int adapter : c.AdaptersOfRows()) {
    testing::AssertionResult near =
        AllNear({&got[at], &got[at] + outputs}, {&want[at], &want[at] + outputs},
                AdaptedTolerance(c, adapter, operands));
    if (!near) return near << ", in row " << at / outputs;
    at += outputs;
  }
  return testing::AssertionSuccess();
}

const std::vector<AdapterSource::Term>& TermsOf(const AdaptedCase& c, int adapter) {
  static const std::vector<AdapterSource::Term> none;
  const bool has = adapter != AdaptedCase::kBase && c.adapters[adapter].sites.size() > c.kSite;
  return has ? c.adapters[adapter].sites[c.kSite].terms : none;
}

// As if the adapter were merged: (U D) x is added to the backend's own W x + bias.
std::vector<float> ByTheFormula(Backend& backend, const AdaptedCase& c) {
  MatrixSource affine = c.matrix;
  affine.gated = false;
  affine.activation = Activation::kNone;
  const std::vector<float> base = Linear(backend, affine, c.in);
  const int64_t width = affine.weights.rows;
  const int inputs = c.inputs();
  std::vector<double> sums(base.begin(), base.end());
  const std::vector<int> adapters = c.AdaptersOfRows();
  for (const int adapter : std::set(adapters.begin(), adapters.end())) {
    for (const AdapterSource::Term& term : TermsOf(c, adapter)) {
      for (int i = 0; i < term.rows; ++i) {
        std::vector<double> merged(inputs);
        for (int at = 0; at < term.rank * inputs; ++at) {
          merged[at % inputs] += double{term.up[i * term.rank + at / inputs]} * term.down[at];
        }
        for (size_t row = 0; row < adapters.size(); ++row) {
          if (adapters[row] != adapter) continue;
          sums[row * width + term.first_row + i] +=
              std::inner_product(merged.begin(), merged.end(), &c.in[row * inputs], 0.0);
        }
      }
    }
  }
  if (!c.matrix.gated) return {sums.begin(), sums.end()};
  std::vector<float> out;
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    if (at % width >= width / 2) continue;
    out.push_back(static_cast<float>(sums[at] / (1 + std::exp(-sums[at])) * sums[at + width / 2]));
  }
  return out;
}

// The gate is x0 + 1 and the up projection is x1. With D x = 4, they gain -12 and 2.
TEST_P(BackendTest, AnAdaptersTermsComeBeforeTheActivationAndTheGate) {
  const auto backend = Make();
  const std::vector<float> identity = {1, 0, 0, 1};
  const AdapterSource::Term lowers_the_gate = {0, 2, 1, {1, 1}, {-3, 0.5F}};
  const AdapterSource::Term only_up = {1, 1, 1, {1, 1}, {0.5F}};
  const AdaptedCase c = {
      .matrix = {.weights = TensorOf(identity, 2, backend->OperandType()),
                 .bias = {1, 0},
                 .gated = true,
                 .activation = Activation::kReluSquared,
                 .site = 0},
      .adapters = {{{{2, 2, true, {lowers_the_gate}}}}, {{{2, 2, true, {only_up}}}}},
      .chunks = {{1, 1}, {1, AdaptedCase::kBase}, {1, 0}},
      .in = {1, 3, 1, 3, 1, 3}};
  EXPECT_EQ(RunAdapted(*backend, c), (std::vector<float>{4 * 5, 4 * 3, 0}));
}

TEST_P(BackendTest, AdaptersMatchTheFormulaAndTheReferenceOverEveryFormOfWeights) {
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  for (int seed = 0; seed < kAdaptedForms; ++seed) {
    SCOPED_TRACE(seed);
    AdaptedCase c = RandomAdaptedCase(seed, operands);
    const std::vector<float> got = RunAdapted(*backend, c);
    EXPECT_TRUE(RowsNear(got, ByTheFormula(*backend, c), c, operands));
    // The reference would round the inputs, which a backend with 16-bit operands does not.
    if (operands != DType::kF32) c.matrix = Widened(std::move(c.matrix));
    EXPECT_TRUE(RowsNear(got, RunAdapted(*reference::MakeReferenceBackend(), c), c, operands));
  }
}

TEST_P(BackendTest, ARowWithAnAdapterHasTheSameBitsAloneAndInAnyCrowd) {
  const auto backend = Make(3);
  const auto lone = Make(1);
  for (int seed = kAdaptedForms; seed < 2 * kAdaptedForms; ++seed) {
    const AdaptedCase c = RandomAdaptedCase(seed, backend->OperandType());
    const std::vector<float> crowd = RunAdapted(*backend, c);
    const std::vector<int> adapters = c.AdaptersOfRows();
    LoadedCase loaded(*lone, c);
    const int outputs = c.matrix.outputs();
    for (int row = 0; row < std::ssize(adapters); row += 1 + std::ssize(adapters) / 8) {
      ASSERT_TRUE(SameBits(loaded.Run({{1, adapters[row]}}, row),
                           std::span(crowd).subspan(row * outputs, outputs)))
          << "seed " << seed << ", row " << row;
    }
  }
}

// The terms are not finite, so even a weight of zero would show.
TEST_P(BackendTest, AnOutputWithNoTermKeepsTheBitsOfTheBase) {
  const auto backend = Make();
  for (int seed = 2 * kAdaptedForms; seed < 3 * kAdaptedForms; ++seed) {
    AdaptedCase c = RandomAdaptedCase(seed, backend->OperandType());
    for (AdapterSource& adapter : c.adapters) {
      for (AdapterSource::Term& term : adapter.sites.back().terms) term.down[0] = NAN;
    }
    const std::vector<float> got = RunAdapted(*backend, c);
    const std::vector<float> base = Linear(*backend, c.matrix, c.in);
    const int outputs = c.matrix.outputs();
    int at = 0;
    for (const int adapter : c.AdaptersOfRows()) {
      std::vector<bool> adapted(outputs);
      for (const AdapterSource::Term& term : TermsOf(c, adapter)) {
        for (int i = 0; i < term.rows; ++i) adapted[(term.first_row + i) % outputs] = true;
      }
      for (int i = 0; i < outputs; ++i, ++at) {
        ASSERT_TRUE(adapted[i] ? std::isnan(got[at]) : SameBits({&got[at], 1}, {&base[at], 1}))
            << "seed " << seed << ", row " << at / outputs << ", output " << i;
      }
    }
  }
}

// A CPU does a norm, or a decode's attention, within the product that follows it.
TEST_P(BackendTest, AdaptersSeeTheResultOfTheOperationBefore) {
  constexpr int kWidth = 32;
  const auto backend = Make(3);
  const DType operands = backend->OperandType();
  AdaptedCase c = {.matrix = RandomMatrix(40, kWidth, operands, false, false, 1),
                   .chunks = {{1, 0}, {2, AdaptedCase::kBase}, {3, 0}},
                   .in = RandomFloats(6 * kWidth, 1)};
  c.matrix.site = 0;
  c.adapters = {{{RandomTerms(c.matrix, {{{{0, 40}, 4}}}, 1)}}};
  const LoadedCase loaded(*backend, c);
  Batch batch = loaded.BatchOf(c.chunks);
  batch.tables = {{{0, 1, 2}, {0, 1, 2}}};
  const AttentionSpec spec = {2, 2, kWidth / 2, 0.3F};
  const Owned<KvCache> cache = backend->AllocateKv({1, 2, kWidth / 2}, 3).value();
  const Owned<Rows> qkv = RowsOf(*backend, RandomFloats(18 * kWidth, 2), 3 * kWidth, operands);
  const Owned<Rows> residual = RowsOf(*backend, c.in, kWidth);
  const Owned<Rows> weight = RowsOf(*backend, RandomFloats(kWidth, 3), kWidth);
  const Owned<Rows> between = backend->Allocate(6, kWidth, operands).value();
  const Owned<Rows> out = backend->Allocate(6, 40, DType::kF32).value();
  for (const bool attends : {false, true}) {
    const auto operations = [&] {
      if (attends) {
        backend->RopeStore(qkv, {}, {cache.get()});
        backend->Attend(qkv, 0, {cache.get()}, between);
      } else {
        backend->AddNorm(residual, {}, {weight}, between);
      }
      backend->Linear(between, loaded.matrix(), out);
    };
    RunStep(*backend, operations, batch, {&spec, 1});
    c.in = backend->Read(between);
    EXPECT_TRUE(SameBits(backend->Read(out), RunAdapted(*backend, c))) << attends;
  }
}

TEST_P(BackendTest, AnAdapterMayHaveTheHighestRank) {
  constexpr int kInputs = 20;
  const auto backend = Make();
  const DType operands = backend->OperandType();
  AdaptedCase c = {.matrix = RandomMatrix(24, kInputs, operands, false, false, 1),
                   .chunks = {{2, 0}},
                   .in = Rounded(RandomFloats(2 * kInputs, 1), operands)};
  c.matrix.site = c.kSite;
  const AdapterSource::Term term = {0, 24, kMaxRank,
                                    Rounded(RandomFloats(kMaxRank * kInputs, 2, 0.3F), operands),
                                    Rounded(RandomFloats(24 * kMaxRank, 3, 0.06F), operands)};
  c.adapters = {{{{}, {kInputs, 24, false, {term}}}}};
  const std::vector<float> want = ByTheFormula(*backend, c);
  for (const Quantization held : {Quantization::kNone, Quantization::kInt16}) {
    c.adapters[0].quantization = held;
    EXPECT_TRUE(RowsNear(RunAdapted(*backend, c), want, c, operands));
  }
}

TEST_P(BackendTest, AnAdapterTakesTheBytesThatItSaysAndFreesThem) {
  constexpr int kSide = 4096;
  constexpr int64_t kUnmeasured = 3 << 20;  // An arena's small pages, or the rest of a huge one.
  const auto backend = Make();
  const Owned<Rows> neighbour = backend->Allocate(1, 1, DType::kF32).value();
  for (const auto& [rank, sites] : {std::pair(kMaxRank, 1), {1, 3}}) {
    const std::vector<float> ones(rank * kSide, 1);
    AdapterSource source;
    source.sites.assign(sites, {kSide, kSide, false, {{0, kSide, rank, ones, ones}}});
    const int64_t before = BytesHeldForBackends();
    Owned<Adapter> adapter = backend->LoadAdapter(source).value();
    EXPECT_LE(adapter->bytes, sites * 2 * BytesIn(ones) + (16 << 10));
    EXPECT_NEAR(BytesHeldForBackends() - before, adapter->bytes, kUnmeasured);
    adapter = {};
    EXPECT_NEAR(BytesHeldForBackends(), before, 64 << 10);
  }
}

}  // namespace
}  // namespace sardine::kernels
