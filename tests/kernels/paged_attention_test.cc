// Rotation, storing and attention over paged KV.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/integers.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace {

using Outputs = std::vector<std::vector<float>>;  // By sequence.

// Some sequences, and a way to run them through one layer.
struct Case {
  AttentionSpec spec = {4, 2, 16, 0.4F};
  DType dtype = DType::kF16;
  std::vector<std::vector<float>> qkv;  // By sequence.
  bool rotate = true;
  int chunk = 1 << 20;  // Of each sequence, in each step.
  int32_t first_page = 0;
  bool poison = false;  // Fills the pages with NaN first.
  // The layer has the last of three tables, and each entry that it need not read is a spare page.
  bool forget = false;
  std::vector<float> sinks;
  std::vector<float> distance_bias;

  int width() const {
    return (spec.heads + (spec.latent > 0 ? 1 : 2) * spec.kv_heads) * spec.head_dim;
  }
  int Length(size_t sequence) const { return static_cast<int>(qkv[sequence].size()) / width(); }

  Case& WithLengths(const std::vector<int>& lengths) {
    for (const int length : lengths) {  // Every backend holds these exactly.
      qkv.push_back(Rounded(Rounded(RandomFloats(length * width(), qkv.size(), 2), DType::kF16),
                            DType::kBf16));
    }
    return *this;
  }
};

class Layer {
 public:
  Layer(Backend& backend, const Case& c) : backend_(backend), case_(c) {
    int rows = c.forget ? kPageTokens : 0;
    for (size_t i = 0; i < c.qkv.size(); ++i) rows += RoundUp(c.Length(i), kPageTokens);
    pages_.resize(rows / kPageTokens);
    std::iota(pages_.begin(), pages_.end(), c.first_page);
    std::shuffle(pages_.begin(), pages_.end(), std::mt19937(c.chunk));
    const int dim = c.spec.head_dim;
    cache_ = backend
                 .AllocateKv({2, c.spec.kv_heads, dim, c.dtype, c.spec.latent},
                             c.first_page + pages_.size())
                 .value();
    if (!c.sinks.empty()) sinks_ = RowsOf(backend, c.sinks, c.spec.heads);
    if (!c.distance_bias.empty()) {
      distance_bias_ =
          RowsOf(backend, c.distance_bias, static_cast<int>(c.distance_bias.size()) / c.spec.heads);
    }
    kv_ = {cache_.get(), 1, 0, sinks_, distance_bias_};
    qkv_ = backend.Allocate(rows, c.width(), backend.OperandType()).value();
    out_ = backend.Allocate(rows, c.spec.heads * c.spec.value_dim(), backend.OperandType()).value();
    angles_ = backend.Allocate(rows, dim, DType::kF32).value();
    frequencies_ = RowsOf(backend, RandomFloats(dim / 2, 7, c.rotate ? 1 : 0), dim / 2);
    if (c.rotate) norm_ = RowsOf(backend, RandomFloats(dim, 8, 2), dim);
    if (c.poison) {
      Batch batch;
      batch.Append(std::vector<int32_t>(rows), 0, pages_);
      Step(batch, std::vector<float>(qkv_->size(), NAN));
    }
  }

  Outputs Run() {
    Outputs outputs(case_.qkv.size());
    for (int start = 0;; start += case_.chunk) {
      Batch batch;
      std::vector<float> qkv;
      std::span<const int32_t> pages = pages_;
      for (size_t i = 0; i < outputs.size(); ++i) {
        // A sequence that has ended stays in the batch with no rows.
        const int first = std::min(start, case_.Length(i));
        const int count = std::min(case_.chunk, case_.Length(i) - first);
        batch.Append(std::vector<int32_t>(count), first,
                     pages.first(CeilDiv(first + count, kPageTokens)));
        pages = pages.subspan(CeilDiv(case_.Length(i), kPageTokens));
        const auto rows = case_.qkv[i].begin() + first * case_.width();
        qkv.insert(qkv.end(), rows, rows + count * case_.width());
      }
      if (case_.forget) Forget(batch);
      const std::vector<float> out = Step(batch, qkv);
      if (batch.rows() == 0) return outputs;
      for (size_t i = 0; i < outputs.size(); ++i) {
        outputs[i].insert(outputs[i].end(), out.begin() + batch.cu_seqlens[i] * out_->width,
                          out.begin() + batch.cu_seqlens[i + 1] * out_->width);
      }
    }
  }

 private:
  void Forget(Batch& batch) const {
    PageTables own = batch.tables[0];
    for (int i = 0; i < batch.sequences(); ++i) {
      const int32_t start = batch.key_lengths[i] - batch.QueryLength(i);
      const int32_t unseen = std::max(0, start - case_.spec.mask.left) / kPageTokens;
      std::fill_n(own.pages.begin() + own.origins[i], unseen, pages_.back());
    }
    std::ranges::fill(batch.tables[0].pages, pages_.back());
    batch.tables.insert(batch.tables.end(), 2, own);
    for (int32_t& page : batch.tables[1].pages) page = (page + 1) % std::ssize(pages_);
  }

  std::vector<float> Step(const Batch& batch, const std::vector<float>& qkv) {
    AttentionSpec spec = case_.spec;
    kv_.table = static_cast<int>(batch.tables.size()) - 1;
    spec.table = kv_.table / 2;
    const int rows = batch.rows();
    backend_.Write(qkv, qkv_->First(rows));
    const auto operations = [&] {
      backend_.RopeAngles(frequencies_, {}, 1, angles_->First(rows));
      backend_.RopeStore(qkv_->First(rows), {angles_, norm_, norm_, 1e-6F}, kv_);
      backend_.Attend(qkv_->First(rows), 0, kv_, out_->First(rows));
    };
    RunStep(backend_, operations, batch, {&spec, 1});
    return backend_.Read(out_->First(rows));
  }

  Backend& backend_;
  const Case& case_;
  std::vector<int32_t> pages_;
  Owned<KvCache> cache_;
  Owned<Rows> sinks_;
  Owned<Rows> distance_bias_;
  KvLayer kv_;
  Owned<Rows> qkv_, out_, angles_, frequencies_, norm_;
};

Outputs Attend(const std::shared_ptr<Backend>& backend, const Case& c) {
  return Layer(*backend, c).Run();
}

// For values up to 2. On tensor cores the weights and the output are rounded too. The reference
// does not round for scaled16, which may be as far off as f16 is on tensor cores.
float Tolerance(const Backend& backend, const Case& c) {
  const DType operands = backend.OperandType();
  if (operands != DType::kF32) return 2 * (RoundingOf(operands) + RoundingOf(c.dtype));
  return c.dtype == DType::kScaled16 ? 4 * RoundingOf(DType::kF16) : 2e-5F;
}

void ExpectAsTheReference(const std::shared_ptr<Backend>& backend, const Case& c) {
  const Outputs got = Attend(backend, c);
  const Outputs want = Attend(reference::MakeReferenceBackend(), c);
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_TRUE(AllNear(got[i], want[i], Tolerance(*backend, c))) << "sequence " << i;
  }
}

// Scores 1, 2 and 3 over the values 10, 20 and 30.
TEST_P(BackendTest, AttentionOnKnownValues) {
  const Case c = {.spec = {1, 1, 2, 1},
                  .qkv = {{1, 0, 1, 0, 10, 0, 1, 0, 2, 0, 20, 0, 1, 0, 3, 0, 30, 0}},
                  .rotate = false};
  const auto backend = Make();
  EXPECT_TRUE(AllNear(Attend(backend, c)[0], {10, 0, 17.310586F, 0, 25.752104F, 0},
                      1e-5F + 30 * RoundingOf(backend->OperandType())));
}

// A lone token's output is its value as stored. The third head is all zeros, and the scale of the
// fourth is too small for f32.
TEST_P(BackendTest, Int8RoundsEachHeadToTheNearestMultipleOfItsScale) {
  const std::vector<float> steps = {-127, 0.375F, 0.5F, 1.5F, -2.5F, 2.625F};
  const std::vector<float> rounded = {-127, 0, 0, 2, -2, 3};
  Case c = {.spec = {4, 4, 6, 1}, .dtype = DType::kInt8, .rotate = false};
  c.qkv = {std::vector<float>(8 * 6)};
  std::vector<float> want;
  for (const float scale : {0.25F, 0x1p-6F, 0.0F, 0.0F}) {
    for (const float step : steps) c.qkv[0].push_back(step * scale);
    for (const float step : rounded) want.push_back(step * scale);
  }
  c.qkv[0].back() = 0x1p-149F;
  EXPECT_TRUE(AllNear(Attend(Make(), c)[0], want, 1e-5F));
}

TEST_P(BackendTest, AnInfiniteKeyOrValueSpoilsTheRowsThatSeeItAndNoOthers) {
  for (const DType dtype : GetParam().kv_types) {
    for (const int column : {8, 12}) {  // The key's first, and the value's.
      Case c = {.spec = {2, 1, 4, 1, Band::SlidingWindow(3)}, .dtype = dtype, .rotate = false};
      c.WithLengths({20}).qkv[0][9 * c.width() + column] = INFINITY;
      const std::vector<float> out = Attend(Make(1), c)[0];
      for (int row = 0; row < 20; ++row) {
        EXPECT_EQ(!std::isfinite(out[row * 8]), row >= 9 && row <= 11)
            << NameOf(dtype) << ", column " << column << ", row " << row;
      }
    }
  }
}

// The rows that a step of decodes or a prefill names, when one element of row 3 is `x` in the first
// of two layers. A row is two query heads, two keys and two values, of 20 elements each.
std::vector<int32_t> OverflowsWith(Backend& backend, DType dtype, int column, float x,
                                   bool decodes) {
  constexpr int kRows = 5;
  constexpr int kWidth = 120;
  Batch batch;
  for (int32_t page = 0; page < (decodes ? kRows : 1); ++page) {
    batch.Append(std::vector<int32_t>(decodes ? 1 : kRows), 0, {&page, 1});
  }
  const Owned<KvCache> cache = backend.AllocateKv({2, 2, 20, dtype}, kRows).value();
  std::vector<float> values = RandomFloats(kRows * kWidth, 1);
  const Owned<Rows> plain = RowsOf(backend, values, kWidth, backend.OperandType());
  values[3 * kWidth + column] = x;
  const Owned<Rows> changed = RowsOf(backend, values, kWidth, backend.OperandType());
  const auto operations = [&] {
    backend.RopeStore(changed, {}, {cache.get(), 0});
    backend.RopeStore(plain, {}, {cache.get(), 1});
  };
  RunStep(backend, operations, batch);
  return backend.OverflowedRows();
}

TEST_P(BackendTest, ARowThatOverflowsTheCacheIsNamed) {
  const auto backend = Make();
  const DType operands = backend->OperandType();
  const bool on_gpu = operands != DType::kF32;
  for (const DType dtype : GetParam().kv_types) {
    const bool narrow = dtype == DType::kF16 || operands == DType::kF16;
    for (const int column : {39, 40, 79, 80, 119}) {
      for (const float x : {INFINITY, 60000.0F, 70000.0F, -70000.0F, NAN, 1.0F}) {
        const bool too_large = !std::isfinite(x) || (narrow && std::abs(x) > 65504);
        const bool checked = column >= 40 || on_gpu;
        EXPECT_EQ(OverflowsWith(*backend, dtype, column, x, /*decodes=*/column % 2 == 0),
                  too_large && checked ? std::vector<int32_t>{3} : std::vector<int32_t>{})
            << NameOf(dtype) << ", column " << column << ", " << x;
      }
    }
  }
}

// Both elements fit, and rotating them by an eighth of a turn makes one that does not.
TEST_P(BackendTest, AKeyThatOverflowsOnlyOnceItIsRotatedIsNamed) {
  const auto backend = Make();
  Batch batch;
  batch.Append(std::vector<int32_t>(2), 0, std::vector<int32_t>{0});
  const Owned<KvCache> cache = backend->AllocateKv({1, 1, 2}, 1).value();
  const KvLayer kv = {cache.get()};
  const Owned<Rows> qkv =
      RowsOf(*backend, {0, 0, 6e4F, 6e4F, 0, 0, 0, 0, 6e4F, 6e4F, 0, 0}, 6, backend->OperandType());
  const Owned<Rows> angles = RowsOf(*backend, {1, 0, 0.7F, 0.7F}, 2);
  RunStep(*backend, [&] { backend->RopeStore(qkv, {angles}, kv); }, batch);
  EXPECT_EQ(backend->OverflowedRows(), std::vector<int32_t>{1});
}

TEST_P(BackendTest, EachRowHasTheFrequenciesOfItsRopeSet) {
  const auto backend = Make();
  Batch batch;
  batch.Append(std::vector<int32_t>(3), 1, std::vector<int32_t>{0});
  batch.rope_sets = {1, 0, 1};
  const Owned<Rows> frequencies = RowsOf(*backend, {0.5F, 0.25F}, 1);
  const Owned<Rows> angles = backend->Allocate(3, 2, DType::kF32).value();
  RunStep(*backend, [&] { backend->RopeAngles(frequencies, {}, 1, angles); }, batch);
  std::vector<float> want;
  for (const float angle : {0.25F, 1.0F, 0.75F}) {
    want.insert(want.end(), {std::cos(angle), std::sin(angle)});
  }
  EXPECT_TRUE(AllNear(backend->Read(angles), want, 1e-6F));
}

TEST_P(BackendTest, AttentionMatchesTheReferenceOnRandomPacks) {
  std::mt19937 random(4);
  const auto pick = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const DType dtype = GetParam().kv_types[round % GetParam().kv_types.size()];
    const int kv_heads = pick({1, 2});
    Case c = {.spec = {kv_heads * pick({1, 2, 3, 7}),
                       kv_heads,
                       pick({2, 12, 32, 64, 80, 128}),
                       0.2F,
                       {pick({Band::kUnbounded, Band::kUnbounded, 0, 2, 63, 64, 100}),
                        pick({0, 0, 0, 5})}},
              .dtype = dtype,
              .rotate = dtype == DType::kF32,  // Unrotated, both sides round to the same keys.
              .chunk = pick({1, 7, 50, 1000})};
    if (round < 4) c.spec = {2, 1, 16, 0.2F};
    c.WithLengths({pick({0, 1, 16, 17}), round < 4 ? 600 : pick({63, 65, 140}), pick({0, 2, 33})});
    ExpectAsTheReference(Make(3), c);
  }
}

TEST_P(BackendTest, AttentionInBothDirectionsOverWholeSequences) {
  for (const auto& [reach, dtype] : {std::pair(Band::kUnbounded, DType::kScaled16),
                                     {3, DType::kScaled16},
                                     {3, DType::kF16},
                                     {64, DType::kF16}}) {
    Case c = {{2, 2, 32, 0.2F, {reach, reach}}, dtype, {}, /*rotate=*/false};
    c.poison = true;
    ExpectAsTheReference(Make(), c.WithLengths({1, reach == 3 ? 20 : 530, 2, 65}));
    const std::vector<float> packed = Attend(Make(3), c)[3];
    c.qkv = {c.qkv[3]};
    EXPECT_TRUE(SameBits(Attend(Make(1), c)[0], packed));
  }
}

TEST_P(BackendTest, ASoftCapOnScoresIsTheSameInPrefillAndDecode) {
  for (const auto& [dim, dtype] :
       {std::pair(16, DType::kInt8), {128, DType::kScaled16}, {256, DType::kF16}}) {
    Case c = {.spec = {2, 1, dim, 0.5F, Band::SlidingWindow(66), /*softcap=*/1.5F},
              .dtype = dtype,
              .rotate = false};
    ExpectAsTheReference(Make(), c.WithLengths({70}));
    const Outputs whole = Attend(Make(), c);
    c.chunk = 69;
    EXPECT_TRUE(SameBits(Attend(Make(), c)[0], whole[0]));
  }
}

// The sinks take nothing, some, and all of the weight. The decode's two splits are folded.
TEST_P(BackendTest, SinksAreTheSameInPrefillAndDecode) {
  for (const DType dtype : {DType::kScaled16, DType::kBf16}) {
    Case c = {
        .spec = {4, 2, 16, 0.4F}, .dtype = dtype, .rotate = false, .sinks = {-200, 3, 7, 200}};
    ExpectAsTheReference(Make(), c.WithLengths({520}));
    const Outputs whole = Attend(Make(), c);
    EXPECT_EQ(whole[0].back(), 0);
    c.chunk = 519;
    EXPECT_TRUE(SameBits(Attend(Make(), c)[0], whole[0]));
  }
}

// The last sequence reaches past both ends of the table.
TEST_P(BackendTest, ABiasByDistanceIsTheSameInAnyPack) {
  constexpr int kReach = kFlatDistances + 9;
  for (const DType dtype : {DType::kScaled16, DType::kF16}) {
    Case c = {{4, 2, 12, 0.2F, {Band::kUnbounded, Band::kUnbounded}}, dtype, {}, /*rotate=*/false};
    for (int head = 0; head < 4; ++head) {
      const std::vector<float> own = RandomFloats(21, head, 2);
      for (int d = -kReach; d <= kReach; ++d)
        c.distance_bias.push_back(own[10 + std::clamp(d, -10, 10)]);
    }
    ExpectAsTheReference(Make(), c.WithLengths({1, 9, 150}));
    const std::vector<float> packed = Attend(Make(3), c)[2];
    c.qkv = {c.qkv[2]};
    EXPECT_TRUE(SameBits(Attend(Make(1), c)[0], packed));
  }
}

// The last row is a decode, whose splits are folded.
TEST_P(BackendTest, LatentsAndWideHeadsAreTheSameInPrefillAndDecode) {
  const Band window = Band::SlidingWindow(20);
  for (const auto& [spec, dtype, length] :
       {std::tuple(AttentionSpec{1, 1, 576, 0.05F, window, 0, 0, 512}, DType::kScaled16, 520),
        {{34, 1, 86, 0.1F, {}, 0, 0, 22}, DType::kBf16, 19},
        {{1, 1, 512, 0.05F, window}, DType::kScaled16, 520},
        {{6, 2, 300, 0.05F}, DType::kInt8, 35}}) {
    SCOPED_TRACE(spec.head_dim);
    Case c = {.spec = spec, .dtype = dtype, .rotate = false, .poison = true};
    ExpectAsTheReference(Make(), c.WithLengths({length}));
    const Outputs whole = Attend(Make(), c);
    c.chunk = length - 1;
    EXPECT_TRUE(SameBits(Attend(Make(), c)[0], whole[0]));
  }
}

TEST_P(BackendTest, AnInfiniteLatentSpoilsTheRowsThatSeeItAndNoOthers) {
  for (const DType dtype : {DType::kScaled16, DType::kF16}) {
    Case c = {
        .spec = {1, 1, 68, 0.1F, Band::SlidingWindow(3), 0, 0, 4}, .dtype = dtype, .rotate = false};
    c.WithLengths({14}).qkv[0][10 * c.width() - 1] = INFINITY;
    const std::vector<float> out = Attend(Make(1), c)[0];
    for (int row = 0; row < 14; ++row) {
      EXPECT_EQ(!std::isfinite(out[row * 4 + 3]), row >= 9 && row <= 11) << NameOf(dtype) << row;
    }
  }
}

// Each chunk has a tile on the window's edge, and the second crosses a split. The last is a decode.
TEST_P(BackendTest, AttentionAtEachHeadSizeAndTypeAcrossASplit) {
  for (const int dim : {32, 64, 96, 128, 256}) {
    for (const DType dtype : GetParam().kv_types) {
      SCOPED_TRACE(testing::Message() << dim << " in " << NameOf(dtype));
      Case c = {{1, 1, dim, 0.1F, Band::SlidingWindow(70)}, dtype, {}, /*rotate=*/false, 270};
      ExpectAsTheReference(Make(), c.WithLengths({541}));
      const Outputs chunked = Attend(Make(), c);
      c.chunk = 541;
      EXPECT_TRUE(SameBits(Attend(Make(), c)[0], chunked[0]));
    }
  }
}

// The keys' rotation is held to the reference by the self-check, through attention.
TEST_P(BackendTest, QueriesAreNormedAndRotatedInPlace) {
  const auto queries = [](Backend& backend, int dim, int rotated) {
    Batch batch;
    batch.Append(std::vector<int32_t>(1), 100000, std::vector<int32_t>(6251));
    const Owned<KvCache> cache = backend.AllocateKv({1, 1, dim}, 1).value();
    const KvLayer kv = {cache.get()};
    const std::vector<float> values = Case{{5, 1, dim}}.WithLengths({1}).qkv[0];
    const Owned<Rows> qkv = RowsOf(backend, values, 7 * dim, backend.OperandType());
    const Owned<Rows> norm = RowsOf(backend, RandomFloats(dim, 2, 0.3F), dim);
    Owned<Rows> frequencies;
    Owned<Rows> angles;
    if (rotated > 0) {
      frequencies = RowsOf(backend, RandomFloats(rotated / 2, 1), rotated / 2);
      angles = backend.Allocate(1, rotated, DType::kF32).value();
    }
    const auto operations = [&] {
      if (rotated > 0) backend.RopeAngles(frequencies, {}, 1.1F, angles);
      backend.RopeStore(qkv, {angles, norm, {}, 0.1F}, kv);
    };
    RunStep(backend, operations, batch);
    std::vector<float> all = backend.Read(qkv);
    all.resize(5 * dim);
    return all;
  };
  const auto backend = Make();
  for (const auto& [dim, rotated] :
       {std::pair(2, 2), {6, 6}, {80, 80}, {256, 256}, {128, 96}, {12, 2}, {64, 0}}) {
    EXPECT_TRUE(AllNear(queries(*backend, dim, rotated),
                        queries(*reference::MakeReferenceBackend(), dim, rotated),
                        1e-6F + RoundingOf(backend->OperandType())));
  }
}

// More rows than one warp of a GPU takes, and than one block.
TEST_P(BackendTest, AttentionWithALargeGroup) {
  for (const DType dtype : {DType::kScaled16, DType::kF16}) {
    Case c = {{dtype == DType::kF16 ? 64 : 66, 1, 256, 0.1F, Band::SlidingWindow(5)},
              dtype,
              {},
              /*rotate=*/false,
              2};
    ExpectAsTheReference(Make(1), c.WithLengths({3, 7}));
  }
}

// With three threads and one sequence left, the decodes past 512 keys are spread over threads.
TEST_P(BackendTest, AttentionHasTheSameBitsHoweverItIsChunkedPagedOrThreaded) {
  for (const auto& [mask, dtype] : {std::pair(Band::Causal(), DType::kScaled16),
                                    {Band::SlidingWindow(9), DType::kScaled16},
                                    {Band::SlidingWindow(9), DType::kF16},
                                    {Band::SlidingWindow(530), DType::kF16}}) {
    Case c = {.spec = {3, 1, 8, 0.5F, mask}, .dtype = dtype};
    const Outputs want = Attend(Make(1), c.WithLengths({65, 1030, 15}));
    for (const int chunk : {1, 7, 512}) {
      c.chunk = chunk;
      const Outputs got = Attend(Make(3), c);
      for (size_t i = 0; i < want.size(); ++i) ASSERT_TRUE(SameBits(got[i], want[i])) << chunk;
    }
  }
}

// NaN in a token marks exactly the rows that see it: not even a weight of zero touches the others.
TEST_P(BackendTest, AWindowOfThreeSeesThreeTokens) {
  for (const int length : {2, 3, 4, 7, 70}) {
    for (const int chunk : {1, 2, 100}) {
      for (int marked = 0; marked < length; marked += 1 + length / 9) {
        Case c = {.spec = {2, 1, 4, 1, Band::SlidingWindow(3)},
                  .dtype = (marked + chunk) % 4 < 2 ? DType::kScaled16 : DType::kF16,
                  .chunk = chunk};
        c.WithLengths({length});
        const int skipped = marked % 2 * 4;  // Every other time, the value alone.
        std::fill_n(&c.qkv[0][marked * c.width() + 8 + skipped], 8 - skipped, NAN);
        const std::vector<float> out = Attend(Make(1), c)[0];
        for (int row = 0; row < length; ++row) {
          ASSERT_EQ(std::isnan(out[row * 8]), row >= marked && row <= marked + 2)
              << "length " << length << ", chunk " << chunk << ", token " << marked << ", row "
              << row;
        }
      }
    }
  }
}

TEST_P(BackendTest, PackedSequencesDoNotSeeEachOtherAndEmptyOnesChangeNothing) {
  for (const std::vector<int>& lengths :
       std::vector<std::vector<int>>{{3, 1, 4}, {1, 0, 1}, {0, 3}, {0}}) {
    const Case pack = Case().WithLengths(lengths);
    const Outputs together = Attend(Make(), pack);
    for (size_t i = 0; i < lengths.size(); ++i) {
      EXPECT_EQ(together[i].size(), lengths[i] * 4 * 16);
      EXPECT_TRUE(SameBits(together[i], Attend(Make(), {.qkv = {pack.qkv[i]}})[0]));
    }
  }
}

TEST_P(BackendTest, NanInUnusedSlotsChangesNothing) {
  for (const DType dtype : GetParam().kv_types) {
    for (const int chunk : {1, 100}) {
      Case c = {.spec = {2, 1, 12, 1}, .dtype = dtype, .chunk = chunk};
      const Outputs clean = Attend(Make(), c.WithLengths({5, 70}));
      c.poison = true;
      EXPECT_EQ(Attend(Make(), c), clean);
    }
  }
}

TEST_P(BackendTest, ALayerReadsItsOwnTableAndNothingBeforeItsWindow) {
  for (const DType dtype : GetParam().kv_types) {
    for (const int chunk : {1, 7, 40}) {
      Case c = {.spec = {2, 1, 12, 1, Band::SlidingWindow(20)}, .dtype = dtype, .chunk = chunk};
      const Outputs whole = Attend(Make(), c.WithLengths({5, 110}));
      c.poison = c.forget = true;
      EXPECT_EQ(Attend(Make(), c), whole);
    }
  }
}

// A page has 16,384 elements, so these lie at 2^31 and 2^32 elements. Only they are ever touched.
TEST_P(BackendTest, OffsetsIntoThePoolHave64Bits) {
  Case c = {.spec = {4, 4, 64, 0.1F}, .dtype = DType::kF16, .first_page = 1};
  const Outputs near = Attend(Make(), c.WithLengths({20}));
  for (const int32_t page : {131072, 262144}) {
    c.first_page = page;
    EXPECT_EQ(Attend(Make(), c), near);
  }
}

}  // namespace
}  // namespace sardine::kernels
