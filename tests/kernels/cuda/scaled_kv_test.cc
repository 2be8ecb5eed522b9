// Queries, keys and values far outside f16's range, over the caches that have scales.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/integers.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::gpu {
namespace {

enum Part : uint8_t { kQuery, kKey, kValue };

// One sequence with one head, in numbers that f16 and bf16 both hold until they are raised.
struct Sequence {
  int length;
  AttentionSpec spec;
  std::vector<float> qkv =
      Rounded(Rounded(RandomFloats(length * width(), 1, 2), DType::kF16), DType::kBf16);

  int width() const { return 3 * spec.head_dim; }
  std::span<float> At(int token, Part part) {
    return std::span(qkv).subspan(token * width() + part * spec.head_dim, spec.head_dim);
  }

  // Multiplies that part of the tokens `first`, `first + step` and so on by 2^exponent.
  Sequence& Raise(Part part, int exponent, int first = 0, int step = 1) {
    for (int token = first; token < length; token += step) {
      for (float& x : At(token, part)) x = std::ldexp(x, exponent);
    }
    return *this;
  }

  // Each step ends at one of `ends`, or at the last token. The cache first holds `stale`.
  std::vector<float> Attend(Backend& backend, DType dtype, std::vector<int> ends = {},
                            float stale = 0) const {
    std::vector<int32_t> pages(CeilDiv(length, kPageTokens));
    std::iota(pages.rbegin(), pages.rend(), 0);
    const int slots = static_cast<int>(pages.size()) * kPageTokens;
    const DType operands = backend.OperandType();
    const Owned<KvCache> cache =
        backend.AllocateKv({1, 1, spec.head_dim, dtype}, std::ssize(pages)).value();
    const KvLayer kv = {cache.get()};
    const auto batch_of = [&](int start, int end) {
      Batch batch;
      batch.Append(std::vector<int32_t>(end - start), start,
                   std::span(pages).first(CeilDiv(end, kPageTokens)));
      return batch;
    };
    if (stale != 0) {
      const Owned<Rows> old =
          RowsOf(backend, std::vector(slots * width(), stale), width(), operands);
      RunStep(backend, [&] { backend.RopeStore(old, {}, kv); }, batch_of(0, slots));
    }
    const Owned<Rows> in = RowsOf(backend, qkv, width(), operands);
    const Owned<Rows> out = backend.Allocate(length, spec.head_dim, operands).value();
    ends.push_back(length);
    int start = 0;
    for (const int end : ends) {
      const auto operations = [&] {
        backend.RopeStore(in->Slice(start, end - start), {}, kv);
        backend.Attend(in->Slice(start, end - start), 0, kv, out->Slice(start, end - start));
      };
      RunStep(backend, operations, batch_of(start, end), {&spec, 1});
      EXPECT_EQ(backend.OverflowedRows(), std::vector<int32_t>());
      start = end;
    }
    return backend.Read(out);
  }
};

// Ordinary tokens, and among them some whose query, key or value is huge or tiny.
Sequence Mixed(int length, const AttentionSpec& spec) {
  Sequence mixed = {length, spec};
  mixed.Raise(kQuery, 30, 3, 7).Raise(kQuery, -40, 4, 7);
  mixed.Raise(kKey, -30, 5, 61).Raise(kKey, 40, 45, 161);
  return mixed.Raise(kValue, 18, 20, 160).Raise(kValue, 60, 30, 160).Raise(kValue, 120, 40, 160);
}

class ScaledKvTest : public testing::Test {
 protected:
  static constexpr float kTolerance = RoundingOf(DType::kBf16) + 2 * RoundingOf(DType::kF16);

  std::unique_ptr<Backend> Open(DType operands = DType::kBf16) {
    return OpenCuda({operands, 2}, plans_).value().backend;
  }

  // Each output's distance from the reference's, as a share of the largest in its row.
  std::vector<float> Errors(const Sequence& sequence, DType dtype, DType operands = DType::kBf16) {
    std::vector<float> errors = sequence.Attend(*Open(operands), dtype, {sequence.length - 1});
    const std::vector<float> want = sequence.Attend(*reference::MakeReferenceBackend(),
                                                    dtype == DType::kInt8 ? dtype : DType::kF32);
    const size_t dim = sequence.spec.head_dim;
    for (size_t row = 0; row < want.size(); row += dim) {
      const auto [low, high] = std::ranges::minmax(std::span(want).subspan(row, dim));
      for (size_t i = row; i < row + dim; ++i) {
        errors[i] = std::abs(errors[i] - want[i]) / std::max(-low, high);
      }
    }
    return errors;
  }

  testing::AssertionResult MatchesTheReference(const Sequence& sequence, DType dtype) {
    const std::vector<float> errors = Errors(sequence, dtype);
    // Widening int8 rounds a key and a value twice more.
    const float widening = dtype == DType::kInt8 ? 4 * RoundingOf(DType::kF16) : 0;
    return AllNear(errors, std::vector<float>(errors.size()), kTolerance + widening);
  }

 private:
  plan::PlanCache plans_;
};

TEST_F(ScaledKvTest, ServesAnyMagnitudeOfQueriesKeysAndValues) {
  for (const DType dtype : {DType::kScaled16, DType::kInt8}) {
    // In the last two, scores are so far apart that each row has one key's value.
    for (const auto& [query, key, value] :
         {std::tuple(-16, 16, 16), {-100, 100, 126}, {100, -100, 0}, {14, 14, 0}, {55, 55, 70}}) {
      Sequence sequence = {70, {1, 1, 20, 0.2F}};
      sequence.Raise(kQuery, query).Raise(kKey, key).Raise(kValue, value);
      EXPECT_TRUE(MatchesTheReference(sequence, dtype)) << NameOf(dtype) << ", query 2^" << query;
    }
  }
}

TEST_F(ScaledKvTest, ServesHugeAndOrdinaryTokensTogetherAtEachHeadSize) {
  for (const DType dtype : {DType::kScaled16, DType::kInt8}) {
    for (const int dim : {32, 64, 96, 128, 256}) {
      const float softcap = dim == 64 ? 3 : 0;
      const Sequence mixed = Mixed(70, {1, 1, dim, 0.05F, Band::SlidingWindow(9), softcap});
      EXPECT_TRUE(MatchesTheReference(mixed, dtype)) << NameOf(dtype) << ", " << dim;
    }
  }
}

// The first token takes nearly all the weight. Each of the others has a weight of about 2^-exponent
// and a value of 2^exponent / 64, so together they count as much as it does.
TEST_F(ScaledKvTest, HugeValuesWithTinyWeightsKeepTheirPrecision) {
  for (const int exponent : {21, 30, 64, 120}) {
    Sequence sequence = {65, {1, 1, 16, std::numbers::ln2_v<float>}};
    for (int token = 0; token < sequence.length; ++token) {
      std::ranges::fill(sequence.At(token, kQuery), 0);
      sequence.At(token, kQuery)[0] = sequence.At(token, kQuery)[1] = 1;
      sequence.At(token, kKey)[0] = token == 0 ? 0 : static_cast<float>(-exponent);
      for (float& x : sequence.At(token, kValue)) x = std::abs(x);
    }
    sequence.Raise(kValue, exponent - 6, 1);
    EXPECT_TRUE(MatchesTheReference(sequence, DType::kScaled16)) << exponent;
  }
}

// Steps end just before huge tokens, which the whole prefill has in the same tile, and past a
// split.
TEST_F(ScaledKvTest, BitsDependOnNoLaterTokenAndNoStaleSlot) {
  for (const DType dtype : {DType::kScaled16, DType::kInt8}) {
    for (const Band mask : {Band::Causal(), Band::SlidingWindow(25)}) {
      const Sequence mixed = Mixed(545, {1, 1, 20, 0.2F, mask});
      const std::vector<float> whole = mixed.Attend(*Open(), dtype);
      ASSERT_TRUE(std::ranges::all_of(whole, [](float x) { return std::isfinite(x); }));
      const std::vector<int> ends = {1, 4, 5, 20, 30, 31, 40, 45, 180, 500, 519, 520, 521, 544};
      const float stale = mask == Band::Causal() ? NAN : 3e38F;
      EXPECT_TRUE(SameBits(mixed.Attend(*Open(), dtype, ends, stale), whole)) << NameOf(dtype);
    }
  }
}

TEST_F(ScaledKvTest, HasNoMoreErrorThanF16) {
  const auto mean_error = [&](const Sequence& sequence, DType dtype, DType operands) {
    const std::vector<float> errors = Errors(sequence, dtype, operands);
    return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
  };
  const auto ratio = [&](const Sequence& sequence, DType operands) {
    return mean_error(sequence, DType::kScaled16, operands) /
           mean_error(sequence, DType::kF16, operands);
  };
  // Ordinary numbers are stored alike, and only a few weights round the other way.
  for (const float scale : {0.1F, 1.0F}) {
    EXPECT_NEAR(ratio({150, {1, 1, 32, scale}}, DType::kF16), 1, 0.01) << scale;
  }
  // These keys are subnormal in f16.
  Sequence small = {150, {1, 1, 32, 256}};
  EXPECT_LT(ratio(small.Raise(kQuery, 12).Raise(kKey, -22), DType::kBf16), 0.5);
}

// A score of 2^30 has a rounding error of up to 64, which must not reach the exponential.
TEST_F(ScaledKvTest, HugeScoresAreServedOverThePlainTypesToo) {
  Sequence sequence = {70, {1, 1, 20, 0.2F}};
  sequence.Raise(kQuery, 14).Raise(kKey, 14);
  for (const DType dtype : {DType::kF16, DType::kBf16}) {
    EXPECT_TRUE(MatchesTheReference(sequence, dtype)) << NameOf(dtype);
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
