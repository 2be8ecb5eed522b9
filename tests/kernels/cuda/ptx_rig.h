#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/transfer.h"
#include "tests/emulator/emulator.h"

namespace sardine::kernels::gpu {

// A device with 256 words, for kernels that tests write in PTX.
struct Rig {
  static constexpr int kWords = 256;

  std::unique_ptr<Context> context = Context::Open().value();
  cudaStream_t stream = context->stream();
  Memory device = context->Allocate(Place::kDevice, 4 * kWords).value();
  Memory pinned = context->Allocate(Place::kPinnedHost, 4 * kWords).value();

  // The body finds %thread, %lane, the words' address in %words and its thread's word's in %own,
  // and likewise %shared and %own_shared. It may use %r0, %d0, %f0, %p0 and those that follow.
  static const void* Compile(std::string_view body, std::string_view bounds = "") {
    static int count = 0;
    const std::string name = Cat("test", ++count);
    emulator::ReplaceKernels(Cat(".version 9.0\n.extern .shared .align 128 .b8 tile[];\n.entry ",
                                 name, "(.param .u64 words) ", bounds, R"({
      .local .align 4 .b8 stack[32];
      .reg .b32 %thread; .reg .b32 %lane; .reg .b32 %shared; .reg .b32 %own_shared;
      .reg .b64 %words; .reg .b64 %own; .reg .b32 %r<20>; .reg .b64 %d<9>; .reg .f32 %f<9>;
      .reg .pred %p<9>;
      mov.u32 %thread, %tid.x; mov.u32 %lane, %laneid; mov.u32 %shared, tile;
      ld.param.u64 %words, [words];
      mad.wide.u32 %own, %thread, 4, %words; mad.lo.u32 %own_shared, %thread, 4, %shared;
      )",
                                 body, "}"));
    return emulator::FunctionOf(name);
  }

  cudaError_t Launch(const void* kernel, dim3 blocks, int threads, size_t shared = 1024) const {
    const cudaLaunchConfig_t config = {blocks, dim3(threads), shared, stream};
    void* words = device.get();
    void* arguments[] = {static_cast<void*>(&words)};
    return cudaLaunchKernelExC(&config, kernel, arguments);
  }

  // Runs a body on these words, and leaves its results in them.
  absl::Status Run(std::string_view body, std::vector<uint32_t>& words, int threads = 32,
                   int blocks = 1) const {
    Transfer transfer(*context);
    words.resize(kWords);
    RETURN_IF_ERROR(transfer.SendBytes(std::as_bytes(std::span(words)), device.get()));
    RETURN_IF_ERROR(
        context->Call("launching", [&] { return Launch(Compile(body), blocks, threads); }));
    return transfer.ReceiveBytes(device.get(), std::as_writable_bytes(std::span(words)));
  }
};

}  // namespace sardine::kernels::gpu
