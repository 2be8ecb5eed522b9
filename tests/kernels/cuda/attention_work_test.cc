// How attention uses the device, from the emulator's counters.
#include "kernels/reference/self_check.h"
#include "tests/kernels/cuda/attention_layer.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/scene.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::Each;

class AttentionWorkTest : public Emulated {
 protected:
  std::unique_ptr<Backend> OpenHopper(int multiprocessors = 2) {
    emulator::settings().capability = 9;
    return OpenCuda({.multiprocessors = multiprocessors, .paths = {.hopper_attention = true}},
                    plans_)
        .value()
        .backend;
  }

  static emulator::Counters CountersOf(const Scene& scene, Backend& backend) {
    const auto attend = scene.Store(backend);
    TakeCounters();
    attend();
    return TakeCounters();
  }
};

// A product of 16 rows by 8 columns by 16 is one mma, and there are two products.
TEST_F(AttentionWorkTest, EachWarpOfADecodeDoesAQuarterOfTheProductsAndTheKeysAreReadOnce) {
  constexpr int kKeys = 512;
  for (const int dim : {32, 64, 96, 128, 256}) {
    const emulator::Counters used = CountersOf({{4, 1, dim}, {kKeys}}, *Open());
    const int mmas = 2 * kKeys * dim / (8 * 16);
    EXPECT_EQ(used.mmas, mmas);
    EXPECT_THAT(std::span(used.mmas_by_warp).first(4), Each(mmas / 4)) << dim;
    EXPECT_EQ(used.async_bytes, 2 * kKeys * dim * 2);
  }
}

TEST_F(AttentionWorkTest, HoppersDecodeReadsOnlyTheKeysAndValuesThatItSeesAndEachOnce) {
  for (const int dim : {32, 64, 96, 128, 256}) {
    Scene scene = {{8, 2, dim}, {1, 64, 541}};
    EXPECT_EQ(CountersOf(scene, *OpenHopper()).async_bytes, (1 + 64 + 541) * 2 * 2 * dim * 2);
    scene.spec.mask = Band::SlidingWindow(50);
    EXPECT_EQ(CountersOf(scene, *OpenHopper()).async_bytes, (1 + 50 + 50) * 2 * 2 * dim * 2);
  }
}

TEST_F(AttentionWorkTest, HoppersDecodeReadsASharedSplitOnceAndGivesTheSameBits) {
  Scene scene = {.spec = {4, 1, 64},
                 .lengths = {520, 530, 540},
                 .queries = 2,
                 .kv_dtype = DType::kScaled16,
                 .common = {515, 515, 515}};
  const auto backend = OpenHopper();
  EXPECT_EQ(CountersOf(scene, *backend).async_bytes, (512 + 8 + 18 + 28) * 2 * 64 * 2);
  const std::vector<float> shared = scene.Store(*backend)();
  scene.shares = false;
  EXPECT_TRUE(SameBits(shared, scene.Store(*backend)()));
}

TEST_F(AttentionWorkTest, WhetherHopperTakesALayerFollowsFromTheLayerAlone) {
  const std::vector<std::pair<AttentionLayer, bool>> layers = {
      {{.spec = {.head_dim = 2}}, true},
      {{.spec = {.head_dim = 128}, .kv_dtype = DType::kF16}, true},
      {{.spec = {.head_dim = 256}, .kv_dtype = DType::kBf16}, true},
      {{.spec = {.head_dim = 258}}, false},
      {{.spec = {.head_dim = 68, .latent = 4}}, false},
      {{.spec = {.head_dim = 64}, .kv_dtype = DType::kInt8}, false},
      {{.spec = {.head_dim = 64}, .biased = true}, false}};
  for (auto [layer, taken] : layers) {
    for (const auto& [heads, queries] : {std::pair(1, 1), {1, 33}, {3, 7}, {65, 1}}) {
      layer.spec.heads = heads;
      layer.spec.kv_heads = 1;
      layer.lengths = {40};
      layer.queries = queries;
      layer.Attend(*OpenHopper());
      const emulator::Counters used = TakeCounters();
      EXPECT_EQ(used.wgmmas > 0, taken) << layer.spec.head_dim << ", " << heads << ", " << queries;
      EXPECT_EQ(used.mmas > 0, !taken);
    }
  }
}

// Each block has more tasks and tiles than its rings have room for.
TEST_F(AttentionWorkTest, HoppersHasNoRaceOrBankConflictAndTheOrderOfWarpsChangesNoBit) {
  emulator::settings().find_global_races = true;
  emulator::settings().count_bank_conflicts = true;
  const AttentionLayer layer = {.spec = {6, 2, 128, 0.1F, Band::SlidingWindow(150)},
                                .lengths = {70, 90, 530},
                                .queries = 50,
                                .extreme = true};
  const auto run = [&](uint32_t seed) {
    emulator::settings().seed = seed;
    return layer.Attend(*OpenHopper(1), {.chunks = {46}});
  };
  const auto first = run(1);
  for (const uint32_t seed : {2, 3}) EXPECT_EQ(run(seed), first);
  EXPECT_EQ(emulator::counters().bank_conflicts, 0);
}

// Barriers are left out, since some only have the warpgroups take turns, or keep a warp together.
TEST_F(AttentionWorkTest, EachOfHoppersWaitsAndFencesIsMissedWhenItIsDropped) {
  const auto outcome = [&](const emulator::Settings& settings) {
    emulator::Reset();
    emulator::settings() = settings;
    return ErrorOf(reference::SelfCheck(
        *OpenHopper(1), {.queries = 70, .group = 8, .kv_types = {DType::kScaled16}}));
  };
  ASSERT_EQ(outcome({.list_synchronizations = true}), "OK");
  int tried = 0;
  for (const std::string& one : std::set(emulator::counters().synchronizations)) {
    if (one.find(" attention") == std::string::npos || one.find("barrier") != std::string::npos)
      continue;
    ++tried;
    EXPECT_THAT(outcome({.dropped = one}), testing::HasSubstr("the GPU failed")) << one;
  }
  EXPECT_EQ(tried, 10);
}

// One multiprocessor has slots for 15 splits of this size, and each row has two.
TEST_F(AttentionWorkTest, OnHopperARowThatFindsNoSlotsIsFoldedByItsBlockToTheSameBits) {
  const Scene scene = {{64, 1, 256, 0.1F, Band::SlidingWindow(9)}, {515, 516, 517}, 3};
  const auto one = OpenHopper(1);
  const auto two = OpenHopper(2);
  EXPECT_TRUE(SameBits(scene.Store(*one)(), scene.Store(*two)()));
}

TEST_F(AttentionWorkTest, HoppersDecodeReplaysAGraph) {
  const auto backend = OpenHopper();
  const auto attend = Scene{{4, 1, 64}, {20, 530}}.Store(*backend);
  const std::vector<float> first = attend();
  TakeCounters();
  EXPECT_TRUE(SameBits(attend(), first));
  const emulator::Counters used = TakeCounters();
  EXPECT_EQ(used.graph_launches, 1);
  EXPECT_EQ(used.captures + used.launches, 0);
}

}  // namespace
}  // namespace sardine::kernels::gpu
