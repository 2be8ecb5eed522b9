// What adapters and pictures cost in launches, graphs and memory, and loading between steps.
#include <cuda_runtime_api.h>

#include <cmath>
#include <thread>

#include "tests/kernels/cuda/adapted_product.h"
#include "tests/kernels/cuda/emulated_fixture.h"

namespace sardine::kernels::gpu {
namespace {

using Adapters = std::vector<const Adapter*>;

class Adapted : public Emulated {
 protected:
  const std::unique_ptr<Backend> backend_ = Open();
  AdaptedProduct product_{*backend_, RandomMatrix(24, 40, DType::kBf16, true, true, 1), 40};
  Owned<Adapter> narrow_ = product_.Load({{{0, 24}, 4}, {{24, 48}, 4}}, 1);
  Owned<Adapter> wide_ = product_.Load({{{5, 31}, 70}}, 2);
};

TEST_F(Adapted, OneGraphServesABucketWhicheverAdaptersItsRowsHave) {
  const Adapter* narrow = narrow_.get();
  const Adapter* wide = wide_.get();
  product_.Run(Adapters(8, wide));
  for (const Adapters& adapters : {Adapters(5, narrow),
                                   {wide, narrow, nullptr, wide, narrow, nullptr, wide},
                                   {nullptr, nullptr, nullptr, nullptr, nullptr, narrow}}) {
    TakeCounters();
    const std::vector<float> got = product_.Run(adapters);
    const emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.captures + used.launches + used.allocations, 0);
    EXPECT_EQ(used.graph_launches, 1);
    EXPECT_EQ(used.uploads, 1);
    EXPECT_TRUE(SameBits(std::span(got).first(24), product_.Run(std::span(adapters).first(1))));
  }
}

TEST_F(Adapted, AStepRunsTheirKernelsOnlyWhereOneHasATerm) {
  const Owned<Adapter> elsewhere = product_.Load({}, 3);
  const Owned<Adapter> empty = backend_->LoadAdapter({}).value();
  const auto kernels = [&](const Adapters& adapters) {
    TakeCounters();
    product_.Run(adapters);
    return TakeCounters().kernels.size();
  };
  EXPECT_EQ(kernels({nullptr, nullptr}), 1);
  EXPECT_EQ(kernels({elsewhere.get(), empty.get()}), 1);
  EXPECT_EQ(kernels({elsewhere.get(), empty.get(), narrow_.get()}), 3);
}

// Each block takes several tiles, and so needs its barrier again and again.
TEST_F(Adapted, TheirKernelsHaveNoRacesAndNoBankConflicts) {
  emulator::settings().count_bank_conflicts = true;
  emulator::settings().find_global_races = true;
  Adapters adapters(40, wide_.get());
  adapters[3] = adapters[20] = narrow_.get();
  adapters[9] = nullptr;
  const std::vector<float> first = product_.Run(adapters);
  emulator::settings().seed = 7;
  EXPECT_TRUE(SameBits(product_.Run(adapters), first));
  EXPECT_EQ(emulator::counters().bank_conflicts, 0);
}

TEST_F(Adapted, TheyTakeTheBytesThatTheyNameAndNoMoreScratchThanIsPromised) {
  product_.Run(Adapters(32));
  const int64_t before = BytesHeldForBackends();
  Owned<Adapter> largest = product_.Load({{{0, 1}, kMaxRank},
                                          {{1, 2}, kMaxRank},
                                          {{2, 3}, kMaxRank},
                                          {{3, 4}, kMaxRank},
                                          {{4, 5}, kMaxRank},
                                          {{5, 6}, kMaxRank},
                                          {{6, 7}, kMaxRank},
                                          {{7, 48}, kMaxRank}},
                                         3);
  EXPECT_EQ(BytesHeldForBackends() - before, largest->bytes);
  product_.Run(Adapters(32, largest.get()));
  largest = {};
  EXPECT_EQ(BytesHeldForBackends() - before, AdapterScratchBytes(32, 48));
}

// The emulator faults on an address that has been freed.
TEST_F(Adapted, GraphsOutlastAnAdapterButNotAMatrix) {
  const std::vector<float> want = product_.Run(Adapters(3, wide_.get()));
  wide_ = product_.Load({{{5, 31}, 70}}, 2);
  TakeCounters();
  EXPECT_TRUE(SameBits(product_.Run(Adapters(3, wide_.get())), want));
  EXPECT_EQ(TakeCounters().captures, 0);
  for (int round = 0; round < 3; ++round) {
    product_.Reload();
    EXPECT_TRUE(SameBits(product_.Run(Adapters(3, wide_.get())), want));
    EXPECT_EQ(emulator::GraphsHeld(), 1);
  }
}

TEST_F(Adapted, OtherThreadsLoadAndFreeBetweenStepsWhicheverDeviceTheyHaveChosen) {
  emulator::settings().devices = 2;
  const std::vector<float> want = product_.Run(Adapters(3, wide_.get()));
  const int64_t held = BytesHeldForBackends();
  for (int round = 0; round < 4; ++round) {
    std::thread([&] {
      ASSERT_EQ(cudaSetDevice(round % 2), cudaSuccess);
      product_.Reload();
      wide_ = product_.Load({{{5, 31}, 70}}, 2);
      EXPECT_OK(backend_->AllocateKv({1, 1, 8}, 3));
    }).join();
    EXPECT_TRUE(SameBits(product_.Run(Adapters(3, wide_.get())), want));
    EXPECT_EQ(BytesHeldForBackends(), held);
  }
}

TEST_F(Adapted, OneThatFindsNoMemoryIsRefusedAndTheOthersGoOn) {
  const std::vector<float> want = product_.Run(Adapters(3, wide_.get()));
  emulator::settings().memory_bytes = 0;
  EXPECT_TRUE(absl::IsResourceExhausted(backend_->LoadAdapter({}).status()));
  EXPECT_TRUE(SameBits(product_.Run(Adapters(3, wide_.get())), want));
}

// Their failure would come out of another's step.
TEST_F(Emulated, WritingAndReadingAllocateNothingHoweverLarge) {
  const auto backend = Open();
  const Owned<Rows> rows = backend->Allocate(1100, 2001, DType::kF32).value();
  const std::vector<float> values = RandomFloats(rows->size(), 1);
  TakeCounters();
  backend->Write(values, rows);
  EXPECT_TRUE(SameBits(backend->Read(rows), values));
  EXPECT_EQ(TakeCounters().allocations, 0);
}

TEST_F(Emulated, OneGraphServesDecodesWithAndWithoutPositionsOnThreeAxes) {
  const auto backend = Open();
  const std::vector<float> axis_of = {0, 1, 2, 2, 1};
  const Owned<Rows> axes = Upload(*backend, axis_of).value();
  const Owned<Rows> frequencies = Upload(*backend, std::vector(5, 0.25F)).value();
  const Owned<Rows> out = backend->Allocate(8, 10, DType::kF32).value();
  for (const int rows : {8, 5, 7, 6}) {
    Batch batch = {.tables = {}};
    std::vector<float> want;
    for (int32_t row = 0; row < rows; ++row) {
      batch.AppendRows(std::vector<int32_t>(1), 30 + row);
      std::array<int32_t, 3> positions = {30 + row, 30 + row, 30 + row};
      if (rows % 2 == 1) positions = batch.rope_positions.emplace_back(std::array{row, rows, 9});
      for (int j = 0; j < 10; ++j) {
        const float angle = 0.25F * static_cast<float>(positions[static_cast<int>(axis_of[j % 5])]);
        want.push_back(j < 5 ? std::cos(angle) : std::sin(angle));
      }
    }
    RunStep(*backend, [&] { backend->RopeAngles(frequencies, axes, 1, out->First(rows)); }, batch);
    EXPECT_TRUE(AllNear(backend->Read(out->First(rows)), want, 1e-6F)) << rows;
  }
  EXPECT_EQ(emulator::counters().captures, 1);
}

}  // namespace
}  // namespace sardine::kernels::gpu
