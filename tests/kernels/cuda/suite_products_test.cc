// What every family of products must do, and what FP8 arithmetic is.
#include <cuda_fp8.h>

#include <bit>
#include <cmath>
#include <random>

#include "kernels/pieces.h"
#include "tests/kernels/cuda/adapted_product.h"
#include "tests/kernels/cuda/product_family.h"

namespace sardine::kernels::gpu {
namespace {

class ProductTest : public testing::TestWithParam<ProductFamily> {
 protected:
  OpenedGpu Open(int multiprocessors, DType operands = DType::kBf16) {
    return GetParam().Open(operands, multiprocessors, plans_);
  }

  static MatrixSource MatrixOf(int outputs, int inputs, bool gated, uint64_t seed = 1) {
    return GetParam().Matrix(outputs, inputs, DType::kBf16, gated, seed);
  }

  static std::vector<float> Inputs(int rows, int width) {
    return Rounded(RandomFloats(int64_t{rows} * width, 2), DType::kBf16);
  }

  plan::PlanCache plans_;
};

TEST_P(ProductTest, EachTileMatchesTheReferenceAndHasTheBitsOfEveryOther) {
  for (const DType operands : {DType::kBf16, DType::kF16}) {
    ExpectEachTileToGiveTheSameRightBits(GetParam(), operands);
  }
}

TEST_P(ProductTest, RandomShapesMatchTheReferenceAndARowHasTheSameBitsAlone) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 18; ++round) {
    const DType operands = round % 2 == 0 ? DType::kBf16 : DType::kF16;
    const int inputs = up_to(round % 3 == 0 ? 100 : 1400);
    const int rows = up_to(round % 3 == 0 ? 300 : 70);
    MatrixSource source = GetParam().Matrix(up_to(90), inputs, operands, up_to(2) == 1, round);
    source.activation = static_cast<Activation>(round % 9);
    source.cap = 1.5F;
    for (const Activation never_a_gate : {Activation::kReluSquared, Activation::kClampedPlusOne}) {
      if (source.activation == never_a_gate) source.gated = false;
    }
    const std::vector<float> in = Rounded(RandomFloats(int64_t{rows} * inputs, 2), operands);
    const OpenedGpu gpu = Open(up_to(12), operands);
    const std::vector<float> got = Linear(*gpu.backend, source, in);
    ASSERT_TRUE(IsTheProduct(got, gpu, source, in)) << "round " << round;
    const std::vector<float> alone =
        Linear(*Open(0, operands).backend, source, {in.end() - inputs, in.end()}, operands);
    ASSERT_TRUE(SameBits(alone, std::span<const float>(Rounded(got, operands)).last(alone.size())))
        << "round " << round;
  }
}

// There are more tiles of tokens than go together, and each block takes several.
TEST_P(ProductTest, ThousandsOfRowsHaveTheBitsOfAFew) {
  constexpr int kRows = 2100;
  constexpr int kInputs = 512;
  const MatrixSource source = MatrixOf(3, kInputs, false);
  const std::vector<float> in = Inputs(kRows, kInputs);
  const OpenedGpu gpu = Open(30);  // Enough to spread the segments.
  const std::vector<float> all = Linear(*gpu.backend, source, in);
  EXPECT_TRUE(IsTheProduct(all, gpu, source, in));
  const auto few = Linear(*Open(1).backend, source, {in.end() - 60 * kInputs, in.end()});
  EXPECT_TRUE(SameBits(few, std::span(all).last(few.size())));
}

// Some outputs of a gated matrix, and of an adapter's terms for its gates and for its other rows.
MatrixSource SliceOf(const MatrixSource& whole, Range own, AdapterSource::Site& site) {
  MatrixSource slice = whole;
  std::vector<TensorSource> parts;
  slice.bias.clear();
  for (AdapterSource::Term& term : site.terms) {
    const int first = term.first_row + own.begin;
    parts.push_back(Sliced(whole.weights, first, own.size()));
    slice.bias.insert(slice.bias.end(), whole.bias.begin() + first,
                      whole.bias.begin() + first + own.size());
    term.up = {term.up.begin() + own.begin * term.rank, term.up.begin() + own.end * term.rank};
    term.first_row = term.first_row == 0 ? 0 : own.size();
    term.rows = own.size();
  }
  site.rows = 2 * own.size();
  slice.weights = Stacked(parts);
  return slice;
}

// The whole has two segments, where a matrix of the slice's size would have three.
TEST_P(ProductTest, ASliceOfTheOutputsHasTheBitsOfTheWholeWithAndWithoutAnAdapter) {
  constexpr int kOutputs = 2056;
  constexpr int kRows = 3;
  const MatrixSource whole = MatrixOf(kOutputs, 768, /*gated=*/true);
  const TermShape shapes[] = {{{0, kOutputs}, 5}, {{kOutputs, 2 * kOutputs}, 17}};
  const AdapterSource::Site terms = RandomTerms(whole, shapes, 1);
  const auto run = [&](int multiprocessors, const MatrixSource& source,
                       const AdapterSource::Site& site) {
    const OpenedGpu gpu = Open(multiprocessors);
    const AdaptedProduct product(*gpu.backend, source, kRows);
    const Owned<Adapter> adapter = product.Load(site);
    return product.Run(std::array<const Adapter*, kRows>{adapter.get(), nullptr, adapter.get()});
  };
  const std::vector<float> all = run(2, whole, terms);
  for (const Range own : {Range{0, 16}, {16, 112}, {1008, 1040}, {2032, kOutputs}, {5, 42}}) {
    std::vector<float> want;
    for (int row = 0; row < kRows; ++row) {
      const auto first = all.begin() + row * kOutputs;
      want.insert(want.end(), first + own.begin, first + own.end);
    }
    AdapterSource::Site site = terms;
    MatrixSource slice = SliceOf(whole, own, site);
    EXPECT_FALSE(SameBits(run(1, slice, site), want)) << own.begin;
    slice.whole_rows = whole.weights.rows;
    EXPECT_TRUE(SameBits(run(1, slice, site), want)) << own.begin;
    EXPECT_TRUE(SameBits(run(kManyMultiprocessors, slice, site), want)) << own.begin;
  }
}

// The steps are graphs, and the largest one's bucket has more rows than are allocated.
TEST_P(ProductTest, AdaptersAddTheirTermsWithEachTile) {
  constexpr int kOutputs = 19;
  constexpr int kRows = kRowsOfEachTile[0];
  const MatrixSource source = MatrixOf(kOutputs, 520, /*gated=*/false);
  const auto run = [&](Backend& backend, const MatrixSource& matrix, int rows, bool adapted) {
    const AdaptedProduct product(backend, matrix, kRows);
    const Owned<Adapter> adapter = product.Load({{{2, 7}, 3}, {{9, kOutputs}, 20}}, 1);
    std::vector<const Adapter*> adapters(rows);
    for (int row = 0; adapted && row < rows; row += 2) adapters[row] = adapter.get();
    return product.Run(adapters);
  };
  const auto terms = [&](Backend& backend, const MatrixSource& matrix) {
    std::vector<float> sums = run(backend, matrix, kRows, true);
    std::ranges::transform(sums, run(backend, matrix, kRows, false), sums.begin(), std::minus());
    return sums;
  };
  const OpenedGpu one = Open(1);
  const OpenedGpu many = Open(kManyMultiprocessors);
  EXPECT_TRUE(AllNear(terms(*one.backend, source),
                      terms(*reference::MakeReferenceBackend(), Widened(source)),
                      ProductTolerance(DType::kBf16)));
  const std::vector<float> want = run(*many.backend, source, kRows, true);
  for (const int rows : kRowsOfEachTile) {
    const std::vector<float> got = run(*one.backend, source, rows, true);
    EXPECT_TRUE(SameBits(got, std::span(want).first(got.size()))) << rows << " rows";
  }
}

// They start between two vectors of outputs, and the last two multiply what the first have written.
TEST_P(ProductTest, PiecesHaveTheBitsOfTheMatrixInOne) {
  constexpr int kInputs = 600;
  const MatrixSource whole = MatrixOf(45, kInputs, /*gated=*/true);
  MatrixSource pieces = whole;
  pieces.weights = {.rows = 90, .columns = kInputs};
  for (const Range rows : {Range{0, 21}, {21, 45}, {45, 53}, {53, 90}}) {
    pieces.weights.parts.push_back(Sliced(whole.weights, rows.begin, rows.size()));
  }
  const std::vector<float> in = Inputs(10, kInputs);
  const std::vector<float> want = Linear(*Open(1).backend, whole, in);
  for (const int multiprocessors : {1, kManyMultiprocessors}) {
    EXPECT_TRUE(SameBits(Linear(*Open(multiprocessors).backend, pieces, in), want));
  }
}

// Each row takes one expert, with a weight of 1.
TEST_P(ProductTest, ExpertsHaveTheBitsOfTheirOwnProductsWithEachTile) {
  constexpr int kExperts = 3;
  constexpr int kRows = 210;
  constexpr int kWidth = 37;
  const OpenedGpu gpu = Open(2);
  Backend& backend = *gpu.backend;
  const std::vector<float> in = Inputs(kRows, kWidth);
  ExpertsSource source = {.routing = {.chosen = 1, .renormalize = true}};
  std::vector<float> scores(kRows * kExperts);
  std::vector<float> want(in.size());
  for (int expert = 0; expert < kExperts; ++expert) {
    source.gate_up.push_back(MatrixOf(131, kWidth, /*gated=*/true, expert));
    source.down.push_back(MatrixOf(kWidth, 131, /*gated=*/false, kExperts + expert));
    const std::vector<float> all = Linear(
        backend, source.down[expert], Linear(backend, source.gate_up[expert], in, DType::kBf16));
    for (int row = 0; row < kRows; ++row) {
      if (std::min(row % 7, kExperts - 1) != expert) continue;
      scores[row * kExperts + expert] = 1;
      std::copy_n(&all[row * kWidth], kWidth, &want[row * kWidth]);
    }
  }
  for (const int rows : {kRows, 100, 50, 30, 2}) {
    source.max_rows = rows;
    const std::vector<float> got = Mix(backend, source, {in.begin(), in.begin() + rows * kWidth},
                                       {scores.begin(), scores.begin() + rows * kExperts});
    EXPECT_TRUE(SameBits(got, std::span(want).first(got.size()))) << rows << " rows";
  }
}

TEST_P(ProductTest, AnInputThatIsNotFiniteSpoilsItsOwnRowAlone) {
  constexpr int kInputs = 530;
  constexpr int kOutputs = 9;
  const OpenedGpu gpu = Open(4);
  const MatrixSource source = MatrixOf(kOutputs, kInputs, false);
  std::vector<float> in = Inputs(3, kInputs);
  const std::vector<float> want = Linear(*gpu.backend, source, in);
  in[5] = INFINITY;
  in.back() = NAN;
  const std::vector<float> got = Linear(*gpu.backend, source, in);
  for (int i = 0; i < 3 * kOutputs; ++i) {
    EXPECT_TRUE(i / kOutputs == 1 ? got[i] == want[i] : !std::isfinite(got[i])) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(All, ProductTest, testing::ValuesIn(ProductFamilies()),
                         testing::PrintToStringParamName());

// Every bf16 of up to that size, which has each tie between two codes.
std::vector<float> EveryBf16WithinE4M3() {
  std::vector<float> all;
  for (uint32_t bits = 0; std::bit_cast<float>(bits << 16) <= kLargestE4M3; ++bits) {
    all.insert(all.end(), {std::bit_cast<float>(bits << 16), -std::bit_cast<float>(bits << 16)});
  }
  return all;
}

TEST(Fp8Inputs, AreRoundedAsNvidiasLibraryRoundsThem) {
  std::vector<float> values = EveryBf16WithinE4M3();
  for (const float scale : {kLargestE4M3, 1.0F, 0.02F}) {
    const std::vector<float> random = RandomFloats(2000, 1, scale);
    values.insert(values.end(), random.begin(), random.end());
  }
  for (const float x : values) {
    const auto want = static_cast<float>(__nv_fp8_e4m3(x));
    ASSERT_EQ(AsFp8Inputs(std::array{x, kLargestE4M3})[0], want) << x;
    ASSERT_EQ(AsFp8Inputs(std::array{x * 8, -8 * kLargestE4M3})[0], 8 * want) << x;
  }
}

class Fp8ProductTest : public ProductTest {
 protected:
  // What the weights are multiplied by.
  static std::vector<float> Seen(const OpenedGpu& gpu, const std::vector<float>& in, int width) {
    return gpu.paths.fp8_products ? AsFp8Rows(in, width) : in;
  }

  // With f32 scales.
  static MatrixSource Coded(const Coding& coding, int outputs, int inputs,
                            const std::function<uint8_t(int, int)>& code,
                            const std::function<float(int, int)>& scale) {
    const auto read = [=](int64_t first, std::span<const CodedRow> out) {
      for (const CodedRow& row : out) {
        const auto output = static_cast<int>(first++);
        for (int i = 0; i < inputs; ++i) row.codes[i] = code(output, i);
        for (int block = 0; block < CeilDiv(inputs, coding.block); ++block) {
          reinterpret_cast<float*>(row.scales)[block] = scale(output, block);
        }
      }
      return absl::OkStatus();
    };
    return {.weights = {.rows = outputs, .columns = inputs, .coded = {{coding, read}}}};
  }
};

// The weights are the identity. Each group of each row has another size, and one is all zeros.
TEST_P(Fp8ProductTest, EachGroupOfEachRowIsRoundedByItsOwnScale) {
  constexpr int kWidth = 2 * kFp8Group + 11;
  constexpr uint8_t kOne = 0x38;
  std::vector<float> in = RandomFloats(20 * kWidth, 1);
  for (int i = 0; i < std::ssize(in); ++i) {
    in[i] = std::ldexp(in[i], i / kWidth * 3 - i % kWidth / kFp8Group * 20 - i % 17);
  }
  std::fill_n(in.begin() + kFp8Group, kFp8Group, 0);
  in = Rounded(in, DType::kBf16);
  const MatrixSource identity = Coded(
      GetParam().coding.value_or(Coding()), kWidth, kWidth,
      [](int row, int i) { return row == i ? kOne : 0; },
      [](int /*row*/, int /*block*/) { return 1.0F; });
  const OpenedGpu gpu = Open(2);
  EXPECT_TRUE(AllNear(Linear(*gpu.backend, identity, in), Seen(gpu, in, kWidth), 0));
}

// Codes are small integers here, so a group's sum is exact in 13 bits. The scales span 20 powers of
// two in all, so the whole is exact in f32 and would not be in a tensor core's FP8 sums.
TEST_P(Fp8ProductTest, GroupsAreScaledAndAddedInF32) {
  constexpr int kInputs = 7 * kFp8Group - 40;
  constexpr std::array<uint8_t, 5> kCodes = {0xC0, 0xB8, 0, 0x38, 0x40};  // -2 to 2.
  std::vector<float> in = RandomFloats(9 * kInputs, 1);
  for (int i = 0; i < std::ssize(in); ++i) {
    in[i] = i % kInputs % kFp8Group == 0 ? kLargestE4M3 : std::round(4 * in[i]);
  }
  const OpenedGpu gpu = Open(2);
  for (const int block : {kFp8Group, 3 * kFp8Group, kWholeRow}) {
    const MatrixSource source = Coded(
        Fp8Coding(block, DType::kF32), 35, kInputs,
        [&](int row, int i) { return kCodes[(row + 3 * i + i / 7) % kCodes.size()]; },
        [](int row, int own) { return std::ldexp(1.0F, row % 3 - 2 * own); });
    EXPECT_TRUE(AllNear(Linear(*gpu.backend, source, in),
                        Linear(*reference::MakeReferenceBackend(), Widened(source), in), 0))
        << block;
  }
}

// Rounding moves an input by at most 2^-4 of itself, or 2^-10 of its group's scale, which is below
// 1 / 448 here. Those errors have either sign, and no more than a third of the square of that bound
// as their variance.
TEST_P(Fp8ProductTest, ItIsWithinTheRoundingOfTheInputsOfTheExactProduct) {
  constexpr int kRows = 12;
  constexpr int kInputs = 900;
  constexpr int kOutputs = 40;
  const std::vector<float> in = Inputs(kRows, kInputs);
  const OpenedGpu gpu = Open(2);
  for (const Coding& coding :
       {Fp8Coding(kFp8Group, DType::kF16), Fp8Coding(kWholeRow, DType::kBf16)}) {
    const MatrixSource source = {.weights = RandomCodes(coding, kOutputs, kInputs, 1)};
    const std::vector<float> got = Linear(*gpu.backend, source, in);
    EXPECT_TRUE(IsTheProduct(got, gpu, source, in));
    std::vector<float> weights(kInputs);
    for (int i = 0; i < kRows * kOutputs; ++i) {
      ASSERT_TRUE(ReadWidened(source.weights, i % kOutputs, weights).ok());
      double exact = 0;
      double variance = 0;
      for (int k = 0; k < kInputs; ++k) {
        const double x = in[i / kOutputs * kInputs + k];
        exact += weights[k] * x;
        variance += std::pow(weights[k] * std::max(std::abs(x) / 16, 0x1p-10 / 448), 2) / 3;
      }
      ASSERT_NEAR(got[i], exact, 4 * std::sqrt(variance));
    }
  }
}

TEST_P(Fp8ProductTest, OtherFp8WeightsAreWidenedAsOnAnyGpu) {
  Coding weights_only = GetParam().coding.value_or(Coding());
  weights_only.fp8_inputs = false;
  const std::vector<float> in = Inputs(3, 200);
  const auto portable = OpenCuda({DType::kBf16, 2}, plans_).value().backend;
  for (const Coding& coding : {weights_only, Fp8Coding(kQuantizedGroup, DType::kBf16)}) {
    const MatrixSource source = {.weights = RandomCodes(coding, 20, 200, 1)};
    EXPECT_TRUE(SameBits(Linear(*Open(2).backend, source, in), Linear(*portable, source, in)));
  }
}

std::vector<ProductFamily> Fp8Families() {
  std::vector<ProductFamily> families = ProductFamilies();
  std::erase_if(families, [](const ProductFamily& family) { return !family.paths.fp8_products; });
  return families;
}

INSTANTIATE_TEST_SUITE_P(All, Fp8ProductTest, testing::ValuesIn(Fp8Families()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sardine::kernels::gpu
