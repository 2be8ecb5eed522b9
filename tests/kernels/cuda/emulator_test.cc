// The emulator itself: its instructions against the PTX ISA's tables, and each rule that it holds
// kernels and hosts to.
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/cuda/context.h"
#include "kernels/cuda/shared_tile.cuh"
#include "tests/kernels/cuda/emulated_fixture.h"

namespace sardine::gpu {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Body = std::function<void(float* memory)>;

void RunBody(const Body* body, float* memory) { (*body)(memory); }

// A device with 256 floats.
struct Rig {
  static constexpr int kBytes = 256 * sizeof(float);

  std::unique_ptr<Context> context = Context::Open().value();
  cudaStream_t stream = context->stream();
  Memory device = context->Allocate(Place::kDevice, kBytes).value();
  Memory pinned = context->Allocate(Place::kPinnedHost, kBytes).value();

  cudaError_t Launch(const Body& body, dim3 blocks, int threads, size_t shared = 1024) const {
    const cudaLaunchConfig_t config = {blocks, dim3(threads), shared, stream};
    return cudaLaunchKernelEx(&config, RunBody, &body, As<float>(device.get()));
  }
};

// Runs a kernel on a fresh device, and gives the error or "OK".
std::string Outcome(const Body& body, int threads = 64, int blocks = 1) {
  const emulator::Settings settings = emulator::settings();
  emulator::Reset();
  emulator::settings() = settings;
  const Rig rig;
  EXPECT_EQ(rig.Launch(body, blocks, threads), cudaSuccess);
  return ErrorOf(rig.context->Wait());
}

float* Shared() { return As<float>(SharedMemory()); }

using Cell = std::pair<int, int>;

// Where each lane's elements lie is found by multiplying with a matrix that moves one.
TEST_F(Emulated, MmaHasTheLayoutOfTheIsa) {
  constexpr uint32_t kOne = 0x3F80;
  // Lane 5's A is at (1,2) (1,3) (9,2) (9,3) (1,10) (1,11) (9,10) (9,11), and its B at (2,1) (3,1)
  // (10,1) (11,1). Its C is at (1,2) (1,3) (9,2) (9,3), so column 1 is lane 4's second and fourth.
  for (int a_element = 0; a_element < 8; ++a_element) {
    for (int b_element = 0; b_element < 4; ++b_element) {
      std::vector<Cell> nonzero;
      const auto body = [&](float*) {
        std::array<uint32_t, 4> a = {};
        std::array<uint32_t, 2> b = {};
        if (Lane() == 5) a[a_element / 2] = kOne << a_element % 2 * 16;
        if (Lane() == 5) b[b_element / 2] = kOne << b_element % 2 * 16;
        float c[4] = {};
        Mma<DType::kBf16>({a[0], a[1], a[2], a[3]}, b[0], b[1], c);
        for (int e = 0; e < 4; ++e) {
          if (c[e] != 0) nonzero.emplace_back(Lane(), e);
        }
      };
      ASSERT_EQ(Outcome(body, 32), "OK");
      constexpr std::array kAColumns = {2, 3, 2, 3, 10, 11, 10, 11};
      constexpr std::array kARows = {1, 1, 9, 9, 1, 1, 9, 9};
      constexpr std::array kBRows = {2, 3, 10, 11};
      std::vector<Cell> want;
      if (kAColumns[a_element] == kBRows[b_element]) want = {{4, kARows[a_element] == 1 ? 1 : 3}};
      EXPECT_EQ(nonzero, want) << a_element << " by " << b_element;
    }
  }
}

// Element (row, column) of the tile holds 100 * row + column.
TEST_F(Emulated, LdmatrixGivesLane30TheOperandsOfTheIsa) {
  std::array<std::vector<uint16_t>, 2> got;
  const auto body = [&](float*) {
    uint32_t* words = As<uint32_t>(SharedMemory());
    for (uint32_t i = Lane(); i < 128; i += 32) {
      const uint32_t even = 100 * (i / 8) + i % 8 * 2;
      Store(words + i, even | (even + 1) << 16);
    }
    __syncthreads();
    const uint32_t* row = words + Lane() % 16 * 8 + Lane() / 16 * 4;
    const std::array both = {LoadMatrices(row), LoadMatrices<true>(row)};
    for (int i = 0; i < 2 && Lane() == 30; ++i) {
      const auto halves = std::bit_cast<std::array<uint16_t, 8>>(both[i]);
      got[i].assign(halves.begin(), halves.end());
    }
  };
  ASSERT_EQ(Outcome(body, 32), "OK");
  EXPECT_THAT(got[0], ElementsAre(704, 705, 1504, 1505, 712, 713, 1512, 1513));
  EXPECT_THAT(got[1], ElementsAre(407, 507, 1207, 1307, 415, 515, 1215, 1315));
}

TEST_F(Emulated, AWaitCoversOnlyItsOwnGroupsAndItsOwnThread) {
  const auto reading = [](int group, int thread, bool barrier) {
    return Outcome(
        [=](float* memory) {
          for (int i = 0; i < 2; ++i) {
            CopyAsync(Shared() + (32 * i + Thread()) * 4, memory, i == 0);
            CommitCopies();
          }
          WaitForCopies<1>();
          if (barrier) __syncthreads();
          if (Thread() == 1) {
            EXPECT_TRUE(std::isnan(Load(Shared() + (32 * group + thread) * 4)));  // Fresh memory.
          }
        },
        32);
  };
  EXPECT_EQ(reading(0, 1, false), "OK");
  EXPECT_EQ(reading(0, 2, true), "OK");
  EXPECT_NE(reading(0, 2, false), "OK");
  EXPECT_THAT(reading(1, 1, true), HasSubstr("before the wait"));
}

TEST_F(Emulated, WhatCudaLeavesUndefinedIsAFault) {
  emulator::settings().find_global_races = true;
  float host = 0;
  const std::vector<std::pair<Body, std::string>> cases = {
      {[](float* m) { Load(m + 256); }, "out of bounds: 4 bytes at 1024 of 1024"},
      {[](float* m) { Store(m - 1, 0.0F); }, "out of bounds: 4 bytes at -4"},
      {[](float* m) { CopyAsync(Shared() + 4 * Thread(), m + 256, true); }, "out of bounds"},
      {[](float*) { Store(Shared() + 256, 0.0F); }, "of 1024 shared"},
      {[](float* m) { Load(As<float4>(m + 2)); }, "not aligned to 16"},
      {[&](float*) { Load(&host); }, "not in the device's memory"},
      {[](float* m) { LoadMatrices(m); }, "not in shared memory"},
      {[](float*) { Load(Shared()); }, "before it is written"},
      {[](float*) { Store(Shared(), 0.0F); }, "a race"},
      {[](float* m) { Store(m + Thread(), Load(m)); }, "a race"},
      {[](float*) { Lane() < 5 ? __shfl_xor_sync(kAllLanes, 0, 1) : 0; }, "not all threads"},
      {[](float*) {
         if (Warp() == 0) __syncthreads();
         if (Warp() == 1) __syncthreads();
       },
       "not all threads come to the barrier"},
  };
  for (const auto& [body, message] : cases) EXPECT_THAT(Outcome(body), HasSubstr(message));
  const Body own_slot = [](float* m) { Store(m + Thread(), 0.0F); };
  EXPECT_EQ(Outcome(own_slot, 64, 1), "OK");
  EXPECT_THAT(Outcome(own_slot, 64, 2), HasSubstr("a race"));
}

TEST_F(Emulated, TheSeedChangesTheOrderOfThreadsAndBlocks) {
  const auto order = [](uint32_t seed) {
    emulator::settings().seed = seed;
    std::vector<uint32_t> ids;
    EXPECT_EQ(Outcome([&](float*) { ids.push_back(blockIdx.x * 128 + Thread()); }, 128, 4), "OK");
    return ids;
  };
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST_F(Emulated, ATileThatIsNotSwizzledHasBankConflicts) {
  emulator::settings().count_bank_conflicts = true;
  const SharedTile<8, 64> tile = {SharedMemory()};
  const auto conflicts = [&](const Body& access) {
    const auto body = [&](float* memory) {
      for (int i = Thread(); i < 256; i += 32) Store(Shared() + i, 0.0F);
      __syncthreads();
      access(memory);
    };
    EXPECT_EQ(Outcome(body, 32), "OK");
    return emulator::counters().bank_conflicts;
  };
  EXPECT_EQ(conflicts([&](float*) { tile.Strip(0, 0); }), 0);
  EXPECT_EQ(conflicts([](float*) { LoadMatrices(Shared() + Lane() % 8 * 32 + Lane() / 8 * 4); }),
            28);
  EXPECT_EQ(conflicts([](float*) { Load(Shared() + 2 * Lane()); }), 1);
}

TEST_F(Emulated, LaunchesHaveCudasLimits) {
  const Rig rig;
  const Body nothing = [](float*) {};
  EXPECT_EQ(rig.Launch(nothing, 0, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, {1, 65536}, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, 1, 1056), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, 1, 32, 49 << 10), cudaErrorInvalidValue);
  const auto allow = [](int bytes) {
    return cudaFuncSetAttribute(RunBody, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(allow(100 << 10), cudaErrorInvalidValue);
  EXPECT_EQ(allow(99 << 10), cudaSuccess);
  EXPECT_EQ(rig.Launch(nothing, 1, 1024, 99 << 10), cudaSuccess);
  EXPECT_OK(rig.context->Wait());
}

TEST_F(Emulated, WorkHappensInOrderAndOnlyWhenTheHostWaits) {
  const Rig rig;
  float* host = As<float>(rig.pinned.get());
  const Body twice = [](float* m) { Store(m + Thread(), 2 * Load(m + Thread())); };
  host[0] = 1;
  cudaMemcpyAsync(rig.device.get(), host, 4, cudaMemcpyHostToDevice, rig.stream);
  rig.Launch(twice, 1, 32);
  cudaMemcpyAsync(host + 1, rig.device.get(), 4, cudaMemcpyDeviceToHost, rig.stream);
  EXPECT_TRUE(std::isnan(host[1]));
  host[0] = 5;  // Too early.
  EXPECT_OK(rig.context->Wait());
  EXPECT_EQ(host[1], 10);

  cudaMemcpyAsync(host, rig.device.get(), 4, cudaMemcpyHostToDevice, rig.stream);
  EXPECT_THAT(ErrorOf(rig.context->Wait()), HasSubstr("an address is not in"));
  EXPECT_EQ(rig.Launch(twice, 1, 32), cudaErrorLaunchFailure);
}

TEST_F(Emulated, WaitingOrAllocatingSpoilsACapture) {
  const Rig rig;
  void* memory = nullptr;
  for (const bool waits : {true, false}) {
    ASSERT_EQ(cudaStreamBeginCapture(rig.stream, cudaStreamCaptureModeThreadLocal), cudaSuccess);
    EXPECT_EQ(waits ? cudaStreamSynchronize(rig.stream) : cudaMalloc(&memory, 8),
              cudaErrorStreamCaptureUnsupported);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(rig.stream, &graph), cudaErrorStreamCaptureInvalidated);
  }
}

}  // namespace
}  // namespace sardine::gpu
