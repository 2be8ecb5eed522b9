// For stand-ins of the libraries that put work of their own on CUDA's streams.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>

namespace sardine::emulator {

// It may throw a Fault.
using Work = std::function<void()>;

// Queues or captures it as a kernel would be. The queue or the graph owns the only copies.
cudaError_t EnqueueWork(cudaStream_t stream, Work work);

// For such work. Runs `wait`, which must touch nothing of the emulator's, while other host threads
// may call CUDA.
void WhileBlocked(const std::function<void()>& wait);

// Where these bytes of the device's memory really are. Throws a Fault if they are not all in it.
std::byte* DeviceBytes(const void* address, size_t bytes);

}  // namespace sardine::emulator
