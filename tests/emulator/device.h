// What the runtime's calls share.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "tests/emulator/emulator.h"
#include "tests/emulator/libraries.h"

namespace sardine::emulator {

struct Device {
  Settings settings;
  Counters counters;
  std::string fault;
  std::optional<int> ordinal;  // The one that was current when the first stream was made.
  std::map<cudaStream_t, std::shared_ptr<CUstream_st>> streams;
  std::map<const void*, int> allowed_shared_bytes;
  uint32_t kernels_run = 0;
  int64_t graphs = 0;
};

// Thrown by work that never ends.
struct Hang {};

Device& device();

// Each call holds this, and so does a stream's work.
std::recursive_mutex& DeviceMutex();

// The error that every call gives after a fault.
cudaError_t Sticky();

// Runs `work` unless there has been a fault, and keeps any Fault that it throws.
cudaError_t Guarded(const Work& work);

bool IsRefused(std::string_view call);

// For the calls that may not be made during a capture. They spoil it.
cudaError_t OutsideCapture();

bool IsCapturing(cudaStream_t stream);

}  // namespace sardine::emulator
