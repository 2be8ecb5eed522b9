// The other tests cut their work for a few multiprocessors. These fill the whole device, where
// blocks compete for one multiprocessor and for memory, and hold it to the bits of one.
#include "tests/kernels/cuda/scene.h"
#include "tests/kernels/cuda/single_tokens.h"

namespace sardine {
namespace {

// The emulator takes them smaller, and then shows only that the tests themselves work.
int ShrinkOf(const Backend& backend) {
  return backend.Name().starts_with("cuda/emulator") ? 16 : 1;
}

TEST_P(BackendTest, AttentionOnTheWholeDeviceHasTheBitsOfOneMultiprocessor) {
  const int shrink = ShrinkOf(*Make());
  const int kv_heads = std::max(1, 8 / shrink);
  for (const auto& [sequences, queries] : {std::pair(2, 1024), {16, 1}}) {
    Scene scene = {{4 * kv_heads, kv_heads, 128, 0.3F}, {}, CeilDiv(queries, shrink)};
    for (int i = 0; i < sequences; ++i) scene.lengths.push_back((1100 + 97 * i) / shrink);
    const auto whole = Make(0);
    const auto one = Make(1);
    const std::vector<float> want = scene.Store(*one)();
    const auto attend = scene.Store(*whole);
    for (int round = 0; round < 3; ++round) ASSERT_TRUE(SameBits(attend(), want));
  }
}

TEST_P(BackendTest, AProductOnTheWholeDeviceHasTheBitsOfOneMultiprocessor) {
  const int size = 4096 / ShrinkOf(*Make());
  const auto last_rows = [&](Backend& backend, const std::vector<int>& counts) {
    const DType dtype = backend.OperandType();
    const Matrix* matrix =
        backend.LoadMatrix(RandomMatrix(size, size, dtype, true, true, 1)).value();
    const Rows in = RowsOf(backend, RandomFloats(size / 2 * size, 2), size, dtype);
    const Rows out = backend.Allocate(in.count, size, dtype).value();
    std::vector<std::vector<float>> results;
    for (const int rows : counts) {
      RunStep(backend,
              [&] { backend.Linear(in.Slice(in.count - rows, rows), *matrix, out.First(rows)); });
      results.push_back(backend.Read(out.First(rows)));
    }
    return results;
  };
  const std::vector<float> want = last_rows(*Make(1), {size / 2})[0];
  for (const std::vector<float>& got : last_rows(*Make(0), {size / 2, 64, 32, 16, 1})) {
    EXPECT_TRUE(SameBits(got, std::span(want).last(got.size()))) << got.size() / size << " rows";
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
}  // namespace sardine
