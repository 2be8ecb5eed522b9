// The rules that the emulator's runtime holds the host to.
#include <bit>
#include <thread>

#include "tests/emulator/libraries.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/ptx_rig.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

TEST_F(Emulated, LaunchesHaveCudasLimits) {
  const Rig rig;
  const void* nothing = Rig::Compile("");
  EXPECT_EQ(rig.Launch(nothing, 0, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, {1, 65536}, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, 1, 1056), cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(Rig::Compile("", ".maxntid 64, 1, 1"), 1, 96),
            cudaErrorInvalidConfiguration);
  EXPECT_EQ(rig.Launch(nothing, 1, 32, 49 << 10), cudaErrorInvalidValue);
  const auto allow = [&](int bytes) {
    return cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(allow(100 << 10), cudaErrorInvalidValue);
  EXPECT_EQ(allow(99 << 10), cudaSuccess);
  EXPECT_EQ(rig.Launch(nothing, 1, 1024, 99 << 10), cudaSuccess);
  EXPECT_OK(rig.context->Wait());
}

TEST_F(Emulated, WorkHappensInOrderAndOnlyWhenTheHostWaits) {
  const Rig rig;
  auto* host = reinterpret_cast<int*>(rig.pinned.get());
  const void* twice =
      Rig::Compile("ld.global.u32 %r0, [%own]; add.s32 %r0, %r0, %r0; st.global.u32 [%own], %r0;");
  host[0] = 1;
  cudaMemcpyAsync(rig.device.get(), host, 4, cudaMemcpyHostToDevice, rig.stream);
  rig.Launch(twice, 1, 32);
  cudaMemcpyAsync(host + 1, rig.device.get(), 4, cudaMemcpyDeviceToHost, rig.stream);
  EXPECT_EQ(host[1], -1);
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

TEST_F(Emulated, AContextOnOneDeviceMakesNoneOnAnother) {
  emulator::settings().devices = 3;
  EXPECT_OK(Context::Open(2).value()->Allocate(Place::kDevice, 4).status());
  EXPECT_THAT(emulator::counters().contexts, testing::ElementsAre(2));
  cudaSetDevice(0);
}

TEST_F(Emulated, AnEventRunsItsStreamOnlyUpToItself) {
  const Rig rig;
  cudaStream_t other = nullptr;
  cudaEvent_t event = nullptr;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  std::string done;
  const auto add = [&](cudaStream_t stream, char name) {
    emulator::EnqueueWork(stream, [&done, name] { done += name; });
  };
  add(rig.stream, 'a');
  cudaEventRecord(event, rig.stream);
  add(rig.stream, 'b');
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(done, "");
  EXPECT_EQ(cudaEventQuery(event), cudaSuccess);
  EXPECT_EQ(done, "a");

  cudaEventRecord(event, rig.stream);
  add(rig.stream, 'd');
  cudaStreamWaitEvent(other, event, 0);
  add(other, 'c');
  EXPECT_EQ(cudaStreamDestroy(other), cudaSuccess);
  EXPECT_EQ(done, "abc");
  EXPECT_OK(rig.context->Wait());
  cudaEventDestroy(event);
}

TEST_F(Emulated, AnotherThreadMayWaitWhileOneCaptures) {
  const Rig rig;
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  for (const auto mode : {cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeGlobal}) {
    const bool may = mode == cudaStreamCaptureModeThreadLocal;
    cudaEventRecord(event, rig.stream);
    ASSERT_EQ(cudaStreamBeginCapture(rig.stream, mode), cudaSuccess);
    std::thread([&] { EXPECT_EQ(cudaEventSynchronize(event) == cudaSuccess, may); }).join();
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(rig.stream, &graph) == cudaSuccess, may);
    cudaGraphDestroy(graph);
  }
  cudaEventDestroy(event);
}

}  // namespace
}  // namespace sardine::kernels::gpu
