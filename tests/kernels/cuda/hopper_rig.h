#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/hopper/tensor_map.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/libraries.h"

namespace sardine::kernels::gpu {

// A fresh sm_90, for kernels that tests write in PTX.
class HopperRig {
 public:
  static constexpr int kWords = 1 << 16;
  static constexpr int kTileBytes = 96 << 10;

  explicit HopperRig(emulator::Settings settings = {.capability = 9}) {
    emulator::Reset();
    emulator::settings() = std::move(settings);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&device, 4 * kWords);
    words = {reinterpret_cast<uint32_t*>(emulator::DeviceBytes(device, 4 * kWords)), kWords};
  }

  ~HopperRig() {
    cudaFree(device);
    cudaStreamDestroy(stream);
  }

  // The body finds %thread, %lane, %warp and %first (for thread 0), the words' address in %words
  // and its thread's word's in %own, likewise %shared and %own_shared, the map's in %map, and room
  // for mbarriers at %bar. It may use %r0, %d0, %f0, %p0 and those that follow.
  cudaError_t Launch(std::string_view body, int threads) {
    static int count = 0;
    const std::string name = Cat("hopper_test", ++count);
    emulator::ReplaceKernels(Cat(
        R"(.version 9.0
.target sm_90a
.extern .shared .align 1024 .b8 tile[];
.entry )",
        name, R"((.param .u64 words, .param .align 128 .b8 map[128]) .maxntid 384 .minnctapersm 1 {
      .reg .b32 %thread; .reg .b32 %lane; .reg .b32 %warp; .reg .b32 %shared; .reg .b32 %bar;
      .reg .b32 %own_shared; .reg .b64 %words; .reg .b64 %own; .reg .b64 %map; .reg .pred %first;
      .reg .b32 %r<20>; .reg .b64 %d<9>; .reg .f32 %f<128>; .reg .pred %p<9>;
      mov.u32 %thread, %tid.x; mov.u32 %lane, %laneid; shr.u32 %warp, %thread, 5;
      setp.eq.u32 %first, %thread, 0; mov.u32 %shared, tile; ld.param.u64 %words, [words];
      mad.wide.u32 %own, %thread, 4, %words; mad.lo.u32 %own_shared, %thread, 4, %shared;
      cvta.param.u64 %map, map; add.u32 %bar, %shared, )",
        kTileBytes, ";", body, "}"));
    const void* kernel = emulator::FunctionOf(name);
    constexpr int kBytes = kTileBytes + 64;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
    cudaLaunchAttribute attribute = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = dependent ? 1 : 0;
    const cudaLaunchConfig_t config = {dim3(1), dim3(threads), kBytes, stream, &attribute, 1};
    void* arguments[] = {static_cast<void*>(&device), &map};
    return cudaLaunchKernelExC(&config, kernel, arguments);
  }

  // Gives the error or "OK".
  std::string Run(std::string_view body, int threads = 128) {
    cudaError_t error = Launch(body, threads);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    return error == cudaSuccess ? "OK" : cudaGetErrorString(error);
  }

  // Makes an mbarrier, has thread 0 start a copy that counts on it, and waits.
  static std::string Copying(int bytes, std::string_view copy) {
    return Cat(R"(@%first mbarrier.init.shared::cta.b64 [%bar], 1; fence.proxy.async.shared::cta;
      bar.sync 0; @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], )",
               bytes, "; @%first ", copy,
               "mbarrier.try_wait.parity.shared::cta.b64 %p0, [%bar], 0;");
  }

  // Copies the first of the words to shared memory.
  static std::string CopyingWords(int bytes) {
    return Copying(bytes, Cat("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                              "[%shared], [%words], ",
                              bytes, ", [%bar];"));
  }

  TensorMap map;
  cudaStream_t stream = nullptr;
  void* device = nullptr;
  std::span<uint32_t> words;  // Where the device's memory really is.
  bool dependent = false;
};

}  // namespace sardine::kernels::gpu
