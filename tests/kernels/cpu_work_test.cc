// That a step does save the work that it can, by counting what the CPU's kernels are asked for.
#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "base/integers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/plan/shared_splits.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The last `queries` of `length` tokens. The first `common` are in the pages from 0 on.
void AddChunk(Batch& batch, int length, int queries, int common = 0) {
  std::vector<int32_t> pages(CeilDiv(length, kPageTokens));
  std::iota(pages.begin(), pages.end(), batch.tables[0].pages.size());
  std::iota(pages.begin(), pages.begin() + common / kPageTokens, 0);
  batch.Append(std::vector<int32_t>(queries), length - queries, pages);
}

TEST(SharedSplits, AreWholeSeenByEveryRowAndMayNest) {
  Batch batch;
  AddChunk(batch, 70, 1);
  AddChunk(batch, 70, 1, 48);
  AddChunk(batch, 70, 3, 64);
  AddChunk(batch, 70, 5, 64);
  AddChunk(batch, 70, 1, 16);
  EXPECT_THAT(plan::FindSharedSplits(batch, {.mask = Band::Causal()}, 32, 4),
              ElementsAre(plan::SharedSplit{0, {0, 1, 2}}, plan::SharedSplit{1, {0, 2}}));
  EXPECT_THAT(plan::FindSharedSplits(batch, {.mask = Band::SlidingWindow(38)}, 32, 4),
              ElementsAre(plan::SharedSplit{1, {0, 2}}));
  EXPECT_THAT(plan::FindSharedSplits(batch, {.mask = Band::SlidingWindow(37)}, 32, 4), IsEmpty());
}

// Page tables of two different pages, so that chance makes groups of every shape.
TEST(SharedSplits, AreWhatCheckingEveryCellFinds) {
  using Groups = std::vector<std::pair<int32_t, std::vector<int32_t>>>;
  std::mt19937 random(1);
  size_t groups = 0;
  for (int round = 0; round < 200; ++round) {
    const Band mask = round % 2 == 0 ? Band::Causal() : Band::SlidingWindow(30 + random() % 60);
    Batch batch;
    std::map<std::array<int32_t, 3>, std::vector<int32_t>> holders;
    for (int sequence = 0; sequence < 9; ++sequence) {
      const int queries = random() % 6;
      const int start = random() % 140;
      std::vector<int32_t> pages(CeilDiv(start + queries, kPageTokens));
      for (int32_t& page : pages) page = random() % 2;
      batch.Append(std::vector<int32_t>(queries), start, pages);
      for (int split = 0; split * 32 < start + queries; ++split) {
        bool all_see = queries >= 1 && queries <= 4;
        for (int cell = 0; cell < queries * 32; ++cell) {
          const int back = start + cell / 32 - (split * 32 + cell % 32);
          all_see = all_see && back >= 0 && back <= mask.left;
        }
        if (all_see) holders[{split, pages[2 * split], pages[2 * split + 1]}].push_back(sequence);
      }
    }
    Groups want;
    for (const auto& [key, sequences] : holders) {
      if (sequences.size() > 1) want.emplace_back(key[0], sequences);
    }
    Groups got;
    for (const plan::SharedSplit& found : plan::FindSharedSplits(batch, {.mask = mask}, 32, 4)) {
      got.emplace_back(found.split, found.sequences);
    }
    std::sort(want.begin(), want.end());
    std::sort(got.begin(), got.end());
    ASSERT_EQ(got, want) << "round " << round;
    groups += got.size();
  }
  EXPECT_GT(groups, 200);
}

// Runs attention with one KV head, and counts its passes over keys.
class CountedAttention : public testing::Test {
 protected:
  struct Outcome {
    std::vector<float> out;
    int passes = 0;
    int key_tiles = 0;
  };

  Outcome Attend(const Batch& batch, int threads, int64_t state_bytes = 1 << 20) {
    static const cpu::KernelSet real = cpu::SupportedKernelSets().front();
    static std::atomic<int> passes;
    static std::atomic<int> key_tiles;
    cpu::KernelSet counting = real;
    counting.attend = [](std::span<const cpu::PagedTask> tasks) {
      for (const cpu::PagedTask& task : tasks) {
        ++passes;
        for (const plan::KeyRun& run : task.attention.runs) key_tiles += run.tiles.size();
      }
      real.attend(tasks);
    };
    ThreadPool pool(threads);
    cpu::CpuBackend backend(real, pool, plans_);
    const auto pages = static_cast<int>(batch.tables[0].pages.size());
    const Owned<KvCache> cache = backend.AllocateKv({1, 1, 4}, pages).value();
    Batch whole_pool;
    AddChunk(whole_pool, pages * kPageTokens, pages * kPageTokens);
    const Owned<Rows> qkv = RowsOf(backend, RandomFloats(whole_pool.rows() * 20, 1), 20);
    const Owned<Rows> out = backend.Allocate(batch.rows(), 12, DType::kF32).value();
    RunStep(backend, [&] { backend.RopeStore(qkv, {}, {cache.get()}); }, whole_pool);

    cpu::AttentionRunner runner(counting, pool, state_bytes);
    runner.Prepare(batch, {3, 1, 4}, plans_);
    runner.Run(qkv->First(batch.rows()), {cache.get()}, out, {});
    return {backend.Read(out), passes.exchange(0), key_tiles.exchange(0)};
  }

  plan::PlanCache plans_;
};

TEST_F(CountedAttention, AGroupReadsItsPrefixOnceWhileItsStatesHaveRoom) {
  Batch batch;
  for (int i = 0; i < 8; ++i) AddChunk(batch, 1040 + i, i < 6 ? 1 : 4, 1024);
  const Outcome apart = Attend(batch, 1, 0);
  EXPECT_EQ(apart.key_tiles, 8 * 17);
  for (const int threads : {1, 2, 4}) {
    const Outcome together = Attend(batch, threads);
    EXPECT_EQ(together.key_tiles, (threads < 4 ? 16 : 32) + 8);  // Four need more than two tasks.
    EXPECT_TRUE(SameBits(together.out, apart.out));
  }
  const Outcome five = Attend(batch, 1, 5 * 3 * 3 * cpu::StateSize(4) * sizeof(float));
  EXPECT_EQ(five.key_tiles, 16 + 5 + 3 * 17);
  EXPECT_TRUE(SameBits(five.out, apart.out));
}

TEST_F(CountedAttention, AGroupTooLargeForOneTileTakesSeveral) {
  Batch batch;
  for (int i = 0; i < 40; ++i) AddChunk(batch, 513, 1, 512);
  const Outcome together = Attend(batch, 1);
  EXPECT_EQ(together.key_tiles, 2 * 8 + 40);
  EXPECT_TRUE(SameBits(together.out, Attend(batch, 1, 0).out));
}

TEST_F(CountedAttention, AShortChunkHasNoPlanAndIsSpreadOverThreads) {
  for (const int queries : {1, 5, cpu::kShortChunk}) {
    Batch batch;
    AddChunk(batch, 2050, queries);
    const Outcome spread = Attend(batch, 2);
    EXPECT_EQ(spread.passes, 5);
    EXPECT_EQ(spread.key_tiles, 33);
    const Outcome whole = Attend(batch, 1);
    EXPECT_EQ(whole.passes, 1);
    EXPECT_TRUE(SameBits(spread.out, whole.out));
  }
  EXPECT_EQ(plans_.Stats().misses, 0);
  Batch longer;
  AddChunk(longer, 100, cpu::kShortChunk + 1);
  Attend(longer, 2);
  EXPECT_EQ(plans_.Stats().misses, 1);
}

class RowCountingBackend : public cpu::CpuBackend {
 public:
  using cpu::CpuBackend::CpuBackend;

  void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) override {
    ++steps;
    cpu::CpuBackend::BeginStep(batch, attentions);
  }
  void Linear(Rows in, const Matrix& matrix, Rows out) override {
    products.push_back(in.count);
    cpu::CpuBackend::Linear(in, matrix, out);
  }

  int steps = 0;
  std::vector<int> products;  // The rows of each.
};

// A layer has four products, of which the first makes its keys and values. The head comes last.
TEST(LastLayer, GoesPastItsKeysAndValuesForWantedRowsAlone) {
  ThreadPool pool(1);
  plan::PlanCache plans;
  RowCountingBackend backend(cpu::SupportedKernelSets().front(), pool, plans);
  const auto model = TinyModel(0, {64, 64}, backend);
  const auto run = [&](const Batch& batch, int steps) {
    const SamplingRequest request = {.params = std::make_shared<SamplingParams>(),
                                     .vocabulary = kTinyVocabulary};
    EXPECT_TRUE(model->Forward(batch, std::vector(batch.output_rows.size(), request)).ok());
    EXPECT_EQ(std::exchange(backend.steps, 0), steps);
    return std::exchange(backend.products, {});
  };
  Batch batch;
  AddChunk(batch, 9, 1);
  AddChunk(batch, 39, 39);
  EXPECT_THAT(run(batch, 1), ElementsAre(40, 40, 40, 40, 40));
  batch.pooled = {{1, 40}};
  EXPECT_THAT(run(batch, 2), ElementsAre(40, 40, 40, 40, 40, 1, 1, 1));
  batch.pooled = {};
  batch.output_rows = {0, 37, 38, 39};
  EXPECT_THAT(run(batch, 2), ElementsAre(40, 40, 40, 40, 40, 4, 4, 4, 4));

  Batch decodes;
  for (int row = 0; row < 20; ++row) {
    AddChunk(decodes, 9, 1);
    decodes.output_rows.push_back(row);
  }
  EXPECT_EQ(run(decodes, 1), std::vector(9, 20));
}

}  // namespace
}  // namespace sardine::kernels
