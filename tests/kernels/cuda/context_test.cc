// Which device the backend uses, and which of CUDA's errors it survives.
#include "kernels/cuda/context.h"

#include "kernels/reference/self_check.h"
#include "tests/kernels/attention/calls.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/scene.h"
#include "tests/kernels/cuda/single_tokens.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

TEST_F(Emulated, AnOldDriverIsRefusedWithTheVersionThatIsNeeded) {
  emulator::settings().driver = 11080;
  const absl::Status status = Context::Open().status();
  EXPECT_TRUE(absl::IsUnimplemented(status));
  EXPECT_THAT(status.message(), HasSubstr("driver is for CUDA 11.8"));
  EXPECT_THAT(status.message(), HasSubstr(CUDART_VERSION < 13000 ? "driver 525" : "driver 580"));
}

TEST_F(Emulated, AThreadThatHasChosenAnotherDeviceIsServedAndKeepsItsChoice) {
  emulator::settings().devices = 2;
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  EXPECT_OK(reference::SelfCheck(*Open(), {.head_dim = 16, .kv_types = {DType::kF16}}));
  EXPECT_OK(attention::MakeDispatcher({.device = Device::kCuda, .open_gpu = OpenGpuAttention}));
  int device = 0;
  cudaGetDevice(&device);
  EXPECT_EQ(device, 1);
  cudaSetDevice(0);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Emulated, ABackendOnAnotherDeviceNeverChoosesTheFirst) {
  emulator::settings().devices = 2;
  {
    const OpenedGpu gpu = OpenCuda({.device = 1}, plans_).value();
    EXPECT_OK(reference::SelfCheck(*gpu.backend, {.head_dim = 16, .kv_types = {DType::kF16}}));
  }
  int device = 0;
  cudaGetDevice(&device);
  EXPECT_EQ(device, 1);
  cudaSetDevice(0);
  EXPECT_THAT(ErrorOf(OpenCuda({.device = 2}, plans_)), HasSubstr("the NVIDIA driver shows 2"));
}

TEST_F(Emulated, ARefusedLaunchFailsItsStepAlone) {
  const auto backend = Open();
  const Owned<Rows> in = RowsOf(*backend, RandomFloats(8, 1), 8, DType::kBf16);
  const Owned<Rows> out = backend->Allocate(1, 8, DType::kF32).value();
  const Owned<Matrix> matrix =
      backend->LoadMatrix(RandomMatrix(8, 8, in->dtype, false, false, 1)).value();
  const auto step = [&](int tokens) {
    Batch batch;
    batch.Append(std::vector<int32_t>(tokens), 0, std::vector<int32_t>{0});
    backend->BeginStep(batch, {});
    backend->Linear(in, *matrix, out);
    return backend->EndStep();
  };
  for (const int tokens : {1, 2}) {  // As a graph, and as plain launches.
    emulator::settings().refused = "cudaLaunchKernelExC";
    const absl::Status refused = step(tokens);
    EXPECT_TRUE(absl::IsInternal(refused)) << refused;
    emulator::settings().refused.clear();
    EXPECT_OK(step(tokens));
  }
}

TEST_F(Emulated, AStepGoesOnWithoutAGraphThatIsRefusedAndDoesNotAskAgain) {
  std::mt19937 random(1);
  const Batch batch = SingleTokens::RandomBatch(3, 2, random);
  const auto twice = [&] {
    const auto backend = Open();
    const SingleTokens steps(*backend);
    TakeCounters();
    steps.Run(batch);
    return steps.Run(batch);
  };
  const std::vector<float> want = twice();
  EXPECT_EQ(TakeCounters().graph_launches, 2);
  for (const char* call : {"cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate",
                           "cudaGraphLaunch"}) {
    emulator::settings().refused = call;
    EXPECT_TRUE(SameBits(twice(), want)) << call;
    EXPECT_EQ(emulator::counters().graph_launches, 0) << call;
    EXPECT_EQ(emulator::counters().refusals, 1) << call;
  }
}

// A prefill block for heads of 128 takes 97 KB of shared memory.
TEST_F(Emulated, AttentionHasAsManyBlocksAsTheDeviceHoldsAtOnce) {
  const auto backend = Open(5);
  const auto attend = Scene{{2, 1, 128}, {40}, 40}.Store(*backend);
  const std::vector<float> want = attend();
  for (const auto& [kilobytes, blocks] : {std::pair(100, 1), {164, 1}, {228, 2}, {999, 2}}) {
    emulator::settings().shared_bytes_per_multiprocessor = kilobytes << 10;
    TakeCounters();
    EXPECT_TRUE(SameBits(attend(), want));
    EXPECT_EQ(TakeCounters().blocks, 5 * blocks) << kilobytes;
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
