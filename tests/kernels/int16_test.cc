// The int16 arithmetic on the numbers that are hardest for it, with every set of kernels.
#include "kernels/int16.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/integers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace cpu {
void PrintTo(const KernelSet& set, std::ostream* out) { *out << set.integer.name; }
}  // namespace cpu

namespace {

constexpr int kShapes = 7;

// Elements of at most about 2^exponent, in each of kShapes ways.
std::vector<float> Hostile(int shape, int size, int exponent, std::mt19937& random) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> block(size);
  for (float& x : block) x = uniform(random);
  const float some = 0.5F + std::abs(uniform(random)) / 2;
  if (shape == 0) std::ranges::fill(block, 0);
  if (shape == 1) std::ranges::fill(block, some);  // All round the same way.
  if (shape == 2) {
    for (float& x : block) x = std::copysign(some, x);
  }
  if (shape == 3 || shape == 4) {  // Outliers. With two, both limits bind at once.
    for (float& x : block) x *= shape == 3 ? 0 : 1e-4F;
    for (int i = random() % 3; i >= 0; --i) block[random() % size] = -some;
  }
  if (shape == 5) {
    for (float& x : block) x = std::pow(x, 9.0F);
  }
  for (float& x : block) x = std::ldexp(x, exponent);
  return block;
}

double LengthOf(std::span<const float> x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0, std::plus(),
                                      std::multiplies<double>()));
}

// That no two such blocks can overflow, and that they stand for what the specification says.
void ExpectSound(std::span<const int16_t> integers, float scale, std::span<const float> given,
                 std::span<const float> specified) {
  int64_t squares = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    squares += int64_t{integers[i]} * integers[i];
    ASSERT_NEAR(integers[i] * double{scale}, given[i], 0.51 * scale) << i;
    ASSERT_EQ(static_cast<float>(integers[i]) * scale, specified[i]) << i;
  }
  ASSERT_LE(squares, INT32_MAX);
}

class Int16Test : public testing::TestWithParam<cpu::KernelSet> {
 protected:
  std::shared_ptr<Backend> Make() { return cpu::MakeCpuBackend(GetParam(), 2, plans_); }

  std::mt19937 random_{1};

 private:
  plan::PlanCache plans_;
};

TEST_P(Int16Test, InputsOfAnyMagnitudeKeepTheBoundAndUseIt) {
  for (int round = 0; round < 3000; ++round) {
    SCOPED_TRACE(round);
    const int size = round % 2 == 0 ? kInt16Block : 1 + random_() % kInt16Block;
    const int exponent = static_cast<int>(random_() % 276) - 149;
    const std::vector<float> row = Hostile(round % kShapes, size, exponent, random_);
    cpu::Int16Block block;
    float scale = 0;
    Outliers outliers;
    GetParam().round_int16_inputs(row, {&block, &scale, &outliers, 1}, 0);
    std::vector<float> specified = row;
    RoundInputsToInt16(specified);
    ASSERT_NO_FATAL_FAILURE(ExpectSound(block.values, scale, row, specified));
    ASSERT_LE(scale, std::max<double>(LengthOf(row) / 32760, kLeastInt16Scale));
  }
}

TEST_P(Int16Test, WeightsOfAnyMagnitudeAndTypeKeepTheBound) {
  for (int round = 0; round < 3000; ++round) {
    SCOPED_TRACE(round);
    const auto dtype = static_cast<DType>(round % 3);
    const int size = round % 2 == 0 ? kInt16Block : 1 + random_() % kInt16Block;
    const int exponent = dtype == DType::kF16 ? static_cast<int>(random_() % 40) - 24
                                              : static_cast<int>(random_() % 276) - 149;
    const std::vector<float> row =
        Rounded(Hostile(round % kShapes, size, exponent, random_), dtype);
    std::vector<std::byte> stored(size * SizeOf(dtype));
    Narrow(row.data(), size, dtype, stored.data());
    std::vector<int16_t> integers(kInt16Block);
    float scale = 0;
    GetParam().round_int16_weights(dtype, stored.data(), size, integers.data(), &scale);
    std::vector<float> specified = row;
    RoundWeightsToInt16(specified, dtype);
    ASSERT_NO_FATAL_FAILURE(ExpectSound(integers, scale, row, specified));
    ASSERT_EQ(Rounded({scale}, DType::kBf16)[0], scale);
  }
}

// Each row meets itself and its opposite, which gives the largest sums that there are. A sum that
// wrapped round would be off by twice the product of the lengths.
TEST_P(Int16Test, ProductsOfParallelRowsDoNotOverflow) {
  const auto backend = Make();
  for (const int size : {1, 2, 3, 127, 128, 129, 300}) {
    std::vector<float> rows;
    for (int i = 0; i < 3 * kShapes; ++i) {
      const std::vector<float> row = Hostile(i % kShapes, size, i * 5 - 50, random_);
      for (const float sign : {1.0F, -1.0F}) {
        for (const float x : row) rows.push_back(sign * x);
      }
    }
    const MatrixSource source = {.weights = TensorOf(rows, size, DType::kF32),
                                 .quantization = Quantization::kInt16};
    const std::vector<float> got = Linear(*backend, source, rows);
    const size_t count = rows.size() / size;
    for (size_t i = 0; i < count * count; ++i) {
      const auto a = std::span(rows).subspan(i / count * size, size);
      const auto b = std::span(rows).subspan(i % count * size, size);
      const double exact = std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                              std::multiplies<double>());
      ASSERT_NEAR(got[i], exact, 3e-4 * LengthOf(a) * LengthOf(b)) << size << ", " << i;
    }
  }
}

// The weights are small where the inputs are huge, as in a model that has learnt to have them.
TEST_P(Int16Test, AFewHugeInputsCostTheOthersNoPrecision) {
  constexpr int kInputs = 601;
  constexpr int kOutputs = 70;
  const auto backend = Make();
  for (int round = 0; round < 40; ++round) {
    std::vector<float> in = RandomFloats(3 * kInputs, round);
    std::vector<float> weights = Rounded(RandomFloats(kOutputs * kInputs, 99), DType::kBf16);
    for (int i = 0; i <= round % Outliers::kMost; ++i) {
      const size_t at = round < 4 ? kInputs - 1 - i : random_() % (round % 8 < 4 ? 200 : kInputs);
      in[kInputs + at] = std::ldexp(i % 2 == 0 ? 1.0F : -1.3F, 10 + round % 3);
      for (int n = 0; n < kOutputs; ++n) weights[n * kInputs + at] = n % 3 * 0x1p-10F;
    }
    const MatrixSource plain = {TensorOf(weights, kInputs, DType::kBf16)};
    MatrixSource rounded = plain;
    rounded.quantization = Quantization::kInt16;
    const std::vector<float> got = Linear(*backend, rounded, in);
    ASSERT_TRUE(AllNear(got, Linear(*backend, plain, in), 4e-3F)) << round;
    ASSERT_TRUE(AllNear(got, Linear(*reference::MakeReferenceBackend(), rounded, in), 2e-5F));
    ASSERT_TRUE(SameBits(Linear(*backend, rounded, {&in[kInputs], &in[2 * kInputs]}),
                         std::span(got).subspan(kOutputs, kOutputs)));
  }
}

// Causal attention over one sequence with one head.
std::vector<float> Attend(Backend& backend, DType dtype, const std::vector<float>& qkv,
                          const AttentionSpec& spec) {
  const int length = static_cast<int>(qkv.size()) / (3 * spec.head_dim);
  std::vector<int32_t> pages(CeilDiv(length, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  const Owned<KvCache> cache =
      backend.AllocateKv({1, 1, spec.head_dim, dtype}, std::ssize(pages)).value();
  const Owned<Rows> in = RowsOf(backend, qkv, 3 * spec.head_dim);
  const Owned<Rows> out = backend.Allocate(length, spec.head_dim, DType::kF32).value();
  Batch batch;
  batch.Append(std::vector<int32_t>(length), 0, pages);
  const auto operations = [&] {
    backend.RopeStore(in, {}, {cache.get()});
    backend.Attend(in, 0, {cache.get()}, out);
  };
  RunStep(backend, operations, batch, {&spec, 1});
  EXPECT_EQ(backend.OverflowedRows(), std::vector<int32_t>());
  return backend.Read(out);
}

// Every query is parallel to every key, and every value the same but for its size. Scores are
// equal, which gives the weights their largest sum, or else every third key is the opposite.
TEST_P(Int16Test, AttentionOfAnyMagnitudeDoesNotOverflow) {
  const auto backend = Make();
  for (int round = 0; round < 8 * kShapes; ++round) {
    SCOPED_TRACE(round);
    const int dim = round < kShapes ? 1024 : 2 * (1 + random_() % 70);
    const int raised = static_cast<int>(random_() % 161) - 80;
    const std::vector<float> direction = Hostile(round % kShapes, dim, 0, random_);
    const std::vector<float> value =
        Hostile(round / kShapes % kShapes, dim, static_cast<int>(random_() % 171) - 80, random_);
    std::vector<float> qkv;
    for (int token = 0; token < (dim == 1024 ? 5 : 70); ++token) {
      const float sign = round % 2 == 1 && token % 3 == 1 ? -1 : 1;
      for (const float x : direction) qkv.push_back(std::ldexp(x, -raised));
      for (const float x : direction) qkv.push_back(std::ldexp(sign * x, raised));
      for (const float x : value) qkv.push_back(sign > 0 ? x : x * 3);
    }
    const double length = std::max(LengthOf(direction), 0.1);
    const AttentionSpec spec = {1, 1, dim, static_cast<float>(1 / (length * length))};
    const auto [low, high] = std::ranges::minmax(value);
    EXPECT_TRUE(AllNear(Attend(*backend, DType::kScaled16, qkv, spec),
                        Attend(*reference::MakeReferenceBackend(), DType::kF32, qkv, spec),
                        1e-3F * std::max(-low, high)));
  }
}

// Each value has a magnitude of its own, and the large ones have small weights.
TEST_P(Int16Test, AttentionOverValuesOfManyMagnitudesHasNoMoreErrorThanF16) {
  constexpr int kDim = 64;
  constexpr int kLength = 200;
  std::vector<float> qkv = RandomFloats(kLength * 3 * kDim, 1);
  for (size_t i = 0; i < qkv.size(); ++i) {
    if (i / kDim % 3 == 2) qkv[i] = std::ldexp(qkv[i], static_cast<int>(i / kDim * 7 % 13));
  }
  for (const float scale : {0.01F, 0.125F, 2.0F}) {
    const AttentionSpec spec = {1, 1, kDim, scale};
    const std::vector<float> exact = Attend(*Make(), DType::kF32, qkv, spec);
    const auto error_in = [&](DType dtype) {
      std::vector<float> errors = Attend(*Make(), dtype, qkv, spec);
      for (size_t i = 0; i < errors.size(); ++i) errors[i] -= exact[i];
      return LengthOf(errors);
    };
    EXPECT_LE(error_in(DType::kScaled16), error_in(DType::kF16)) << scale;
  }
}

INSTANTIATE_TEST_SUITE_P(All, Int16Test, testing::ValuesIn(cpu::EveryKernelSet()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sardine::kernels
