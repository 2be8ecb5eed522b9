// A CUDA runtime that does nothing, under host_bench. The linker sends the backend's calls here:
// see CMakeLists.txt.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

extern "C" {

// For each call that has no result.
cudaError_t IdleSucceed() { return cudaSuccess; }

cudaError_t IdleDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t IdleGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t IdleGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"idle"};
  properties->major = 9;
  properties->multiProcessorCount = 132;
  return cudaSuccess;
}

// Nothing reads the device's memory, so any distinct addresses will do.
cudaError_t IdleMalloc(uintptr_t* address, size_t bytes) {
  static std::atomic<uintptr_t> next = 256;
  *address = next.fetch_add((bytes + 255) / 256 * 256);
  return cudaSuccess;
}

cudaError_t IdleMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  return *data == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t IdleFreeHost(void* data) {
  std::free(data);
  return cudaSuccess;
}

cudaError_t IdleGraphInstantiate(uintptr_t* exec) { return IdleMalloc(exec, 1); }

// Each word of a download is the same token, which does not come again soon, so that nothing is
// drafted. Its bytes are even, and so none is the flag of an overflow.
cudaError_t IdleMemcpyAsync(void* to, const void* /*from*/, size_t bytes, cudaMemcpyKind kind) {
  if (kind != cudaMemcpyDeviceToHost) return cudaSuccess;
  static std::atomic<uint32_t> downloads = 0;
  const uint32_t number = downloads++;
  const uint32_t token = (number % 128 * 2) + (number / 128 % 128 * 512);
  for (size_t i = 0; i < bytes / sizeof(token); ++i) static_cast<uint32_t*>(to)[i] = token;
  return cudaSuccess;
}

}  // extern "C"
