// What pictures need of attention: open sequences, and positions with three axes.
#include <cmath>
#include <numeric>
#include <random>

#include "base/integers.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace {

// The last rows of a text's first `keys` positions.
struct Look {
  int text = 0;
  int rows = 0;
  int keys = 0;
  bool open = true;
};

// Texts whose keys were all stored in an earlier step, as a tower's are.
class StoredTexts {
 public:
  StoredTexts(std::shared_ptr<Backend> backend, const AttentionSpec& spec, DType dtype,
              const std::vector<int>& lengths)
      : backend_(std::move(backend)), spec_(spec) {
    Batch batch;
    std::vector<float> all;
    for (const int length : lengths) {
      std::vector<int32_t>& own = pages_.emplace_back(CeilDiv(length, kPageTokens));
      std::iota(own.rbegin(), own.rend(), batch.tables[0].pages.size());
      batch.Append(std::vector<int32_t>(length), 0, own);
      qkv_.push_back(Rounded(Rounded(RandomFloats(length * width(), qkv_.size(), 2), DType::kF16),
                             DType::kBf16));
      all.insert(all.end(), qkv_.back().begin(), qkv_.back().end());
    }
    const KvShape shape = {1, spec.kv_heads, spec.head_dim, dtype};
    cache_ = backend_->AllocateKv(shape, std::ssize(batch.tables[0].pages)).value();
    const Owned<Rows> rows = RowsOf(*backend_, all, width(), backend_->OperandType());
    RunStep(*backend_, [&] { backend_->RopeStore(rows, {}, {cache_.get()}); }, batch);
  }

  // The outputs of each. Beside the attention, the step has its twin that does not open.
  std::vector<std::vector<float>> Attend(const std::vector<Look>& looks, bool opens = true) {
    Batch batch;
    std::vector<float> queries;
    for (const auto& [text, rows, keys, open] : looks) {
      batch.Append(std::vector<int32_t>(rows), keys - rows,
                   std::span(pages_[text]).first(CeilDiv(keys, kPageTokens)));
      batch.open.push_back(open ? 1 : 0);
      const auto end = qkv_[text].begin() + keys * width();
      queries.insert(queries.end(), end - rows * width(), end);
    }
    std::array specs = {spec_, spec_};
    specs[1].opens = true;
    const DType operands = backend_->OperandType();
    const Owned<Rows> in = RowsOf(*backend_, queries, width(), operands);
    const Owned<Rows> out =
        backend_->Allocate(in->count, spec_.heads * spec_.head_dim, operands).value();
    RunStep(
        *backend_, [&] { backend_->Attend(in, opens ? 1 : 0, {cache_.get()}, out); }, batch, specs);
    std::vector<std::vector<float>> outputs(batch.sequences());
    for (int i = 0; i < batch.sequences(); ++i) {
      outputs[i] = backend_->Read(out->Slice(batch.cu_seqlens[i], batch.QueryLength(i)));
    }
    return outputs;
  }

  // As a tower does it: any rows of a text stand in for its last ones, which see the same keys.
  std::vector<float> AttendFrom(int text, int first, int rows) {
    const auto keys = static_cast<int>(qkv_[text].size()) / width();
    const std::vector<float> before = qkv_[text];
    std::copy_n(&before[first * width()], rows * width(), &qkv_[text][(keys - rows) * width()]);
    std::vector<float> out = Attend({{text, rows, keys}})[0];
    qkv_[text] = before;
    return out;
  }

  // Of a text's first head, from the numbers as they were given.
  std::vector<float> ByTheFormula(int text, int position, Range keys) const {
    const int dim = spec_.head_dim;
    const float* query = &qkv_[text][position * width()];
    std::vector<double> sums(dim);
    double total = 0;
    for (int j = keys.begin; j < keys.end; ++j) {
      const float* key = &qkv_[text][j * width() + spec_.heads * dim];
      const double weight = std::exp(spec_.scale * std::inner_product(key, key + dim, query, 0.0));
      for (int d = 0; d < dim; ++d) sums[d] += weight * key[spec_.kv_heads * dim + d];
      total += weight;
    }
    for (double& sum : sums) sum /= total;
    return {sums.begin(), sums.end()};
  }

  // For values up to 2, as in the other tests of attention.
  float Tolerance() const {
    const DType operands = backend_->OperandType();
    const DType dtype = cache_->shape.dtype;
    if (operands != DType::kF32) return 2 * (RoundingOf(operands) + RoundingOf(dtype));
    return dtype == DType::kScaled16 ? 4 * RoundingOf(DType::kF16) : 2e-5F;
  }

 private:
  int width() const { return (spec_.heads + 2 * spec_.kv_heads) * spec_.head_dim; }

  const std::shared_ptr<Backend> backend_;
  const AttentionSpec spec_;
  std::vector<std::vector<int32_t>> pages_;  // These two are by text.
  std::vector<std::vector<float>> qkv_;
  Owned<KvCache> cache_;
};

TEST_P(BackendTest, OnlyAnOpenSequenceInAnAttentionThatOpensSeesLaterKeys) {
  constexpr int kKeys = 90;
  for (const int left : {Band::kUnbounded, 9}) {
    StoredTexts texts(Make(), {1, 1, 8, 0.3F, {left}}, DType::kF16, {kKeys});
    const std::vector<Look> looks = {
        {0, 40, kKeys}, {0, 40, kKeys, false}, {0, 3, 66, false}, {0, 3, 66}, {0, 1, 20}};
    for (const bool opens : {true, false}) {
      const std::vector<std::vector<float>> got = texts.Attend(looks, opens);
      for (size_t i = 0; i < looks.size(); ++i) {
        std::vector<float> want;
        for (int position = looks[i].keys - looks[i].rows; position < looks[i].keys; ++position) {
          const int end = opens && looks[i].open ? looks[i].keys : position + 1;
          std::ranges::copy(texts.ByTheFormula(0, position, {std::max(0, position - left), end}),
                            std::back_inserter(want));
        }
        EXPECT_TRUE(AllNear(got[i], want, texts.Tolerance())) << left << ", " << opens << ", " << i;
      }
    }
  }
}

// The keys cross a split.
TEST_P(BackendTest, ATowersRowsHaveTheSameBitsInAnyChunk) {
  constexpr int kPatches = 530;
  constexpr int kRows = 40;
  int round = 0;
  for (const DType dtype : GetParam().kv_types) {
    const int dim = std::array{72, 64, 80}[round++ % 3];
    SCOPED_TRACE(testing::Message() << dim << " in " << NameOf(dtype));
    const AttentionSpec spec = {2, 2, dim, 0.1F};
    StoredTexts texts(Make(3), spec, dtype, {kPatches});
    const std::vector<float> whole = texts.AttendFrom(0, 0, kRows);
    StoredTexts reference(reference::MakeReferenceBackend(), spec, dtype, {kPatches});
    EXPECT_TRUE(AllNear(whole, reference.AttendFrom(0, 0, kRows), texts.Tolerance()));
    for (const auto& [first, rows] : {std::pair(0, 1), {5, 17}, {21, 19}}) {
      EXPECT_TRUE(SameBits(texts.AttendFrom(0, first, rows),
                           std::span(whole).subspan(first * 2 * dim, rows * 2 * dim)))
          << rows << " from " << first;
    }
  }
}

// Looks at one text share its pages, and the same lengths come both open and not.
TEST_P(BackendTest, OpenSequencesHaveTheSameBitsAloneAndInAnyCrowd) {
  std::mt19937 random(5);
  const auto pick = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  const std::vector<int> lengths = {1030, 70};
  int round = 0;
  for (const DType dtype : GetParam().kv_types) {
    const AttentionSpec spec = {
        2, 1, 8, 0.4F, {std::array{Band::kUnbounded, 520, 30}[round++ % 3]}};
    std::vector<Look> looks;
    for (int i = 0; i < 5; ++i) {
      const int text = i == 0 ? 1 : 0;
      looks.push_back(
          {text, pick({1, 2, 9, 17, 18, 35}), text == 1 ? 70 : pick({515, 1024, 1030})});
      looks.push_back(looks.back());
      looks[2 * i + random() % 2].open = false;
    }
    StoredTexts crowded(Make(3), spec, dtype, lengths);
    const std::vector<std::vector<float>> crowd = crowded.Attend(looks);
    const auto want =
        StoredTexts(reference::MakeReferenceBackend(), spec, dtype, lengths).Attend(looks);
    StoredTexts lone(Make(1), spec, dtype, lengths);
    for (size_t i = 0; i < looks.size(); ++i) {
      SCOPED_TRACE(testing::Message() << NameOf(dtype) << ", sequence " << i);
      EXPECT_TRUE(AllNear(crowd[i], want[i], lone.Tolerance()));
      Look fewer = looks[i];
      fewer.rows = CeilDiv(fewer.rows, 2);
      const std::vector<float> alone = lone.Attend({fewer}, /*opens=*/fewer.open)[0];
      EXPECT_TRUE(SameBits(alone, std::span(crowd[i]).last(alone.size())));
    }
  }
}

TEST_P(BackendTest, EachFrequencyTakesThePositionOnItsAxis) {
  constexpr int kRows = 3;
  constexpr int kHalf = 21;
  const auto backend = Make();
  const std::vector<float> rates = RandomFloats(2 * kHalf, 1);
  std::vector<float> which(kHalf);
  for (int j = 0; j < kHalf; ++j) which[j] = static_cast<float>(j * j / 2 % 3);
  const Owned<Rows> frequencies = RowsOf(*backend, rates, kHalf);
  const Owned<Rows> axes = RowsOf(*backend, which, kHalf);
  const Owned<Rows> out = backend->Allocate(kRows, 2 * kHalf, DType::kF32).value();
  Batch batch = {.rope_sets = {0, 1, 0}};
  batch.Append(std::vector<int32_t>(kRows), 7, std::vector<int32_t>{0});
  const auto angles = [&](Rows given) {
    RunStep(*backend, [&] { backend->RopeAngles(frequencies, given, 1.5F, out); }, batch);
    return backend->Read(out);
  };
  const std::vector<float> of_text = angles({});
  EXPECT_TRUE(SameBits(angles(axes), of_text));

  batch.rope_positions = {{7, 7, 7}, {3, 40, 0}, {900, 2, 65}};
  EXPECT_TRUE(SameBits(angles({}), of_text));
  std::vector<float> want(out->size());
  for (int at = 0; at < kRows * kHalf; ++at) {
    const int row = at / kHalf;
    const int j = at % kHalf;
    const int32_t position = batch.rope_positions[row][static_cast<int>(which[j])];
    const float angle = static_cast<float>(position) * rates[batch.rope_sets[row] * kHalf + j];
    want[2 * row * kHalf + j] = 1.5F * std::cos(angle);
    want[(2 * row + 1) * kHalf + j] = 1.5F * std::sin(angle);
  }
  const std::vector<float> got = angles(axes);
  EXPECT_TRUE(AllNear(got, want, 1e-6F));
  // So a text has the same bits beside a picture.
  EXPECT_TRUE(SameBits(std::span(got).first(2 * kHalf), std::span(of_text).first(2 * kHalf)));
}

}  // namespace
}  // namespace sardine::kernels
