// The runtime's calls. Work in a stream runs only when the host waits for it, which is the latest
// that CUDA allows, so a buffer that is reused or read too early gives a wrong answer.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>

#include "kernels/base/status.h"
#include "tests/emulator/block.h"
#include "tests/emulator/global_memory.h"

using Work = std::function<void()>;

struct EmulatedGraph {
  std::vector<Work> work;
};
struct EmulatedGraphExec : EmulatedGraph {};
struct EmulatedStream {
  std::vector<Work> queue;
  std::optional<EmulatedGraph> capture;
  bool capture_is_spoilt = false;
};

namespace sardine::emulator {
namespace {

// The least that any supported device allows: sm_86's.
constexpr int kMaxSharedBytes = 99 << 10;
constexpr int kSharedBytesWithoutAsking = 48 << 10;

struct Device {
  Settings settings;
  Counters counters;
  std::string fault;
  std::set<cudaStream_t> streams;
  std::map<const void*, int> allowed_shared_bytes;
  uint32_t kernels_run = 0;
};

Device& device() {
  static auto* device = new Device();
  return *device;
}

cudaError_t Sticky() { return device().fault.empty() ? cudaSuccess : cudaErrorLaunchFailure; }

cudaError_t Guarded(const Work& work) {
  try {
    if (Sticky() == cudaSuccess) work();
  } catch (const Fault& fault) {
    device().fault = fault.message;
  }
  return Sticky();
}

// For the calls that may not be made during a capture. They spoil it.
cudaError_t OutsideCapture() {
  for (cudaStream_t stream : device().streams) {
    if (!stream->capture) continue;
    stream->capture_is_spoilt = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  return Sticky();
}

// The default stream is refused too: the backend never means it.
cudaError_t Enqueue(cudaStream_t stream, Work work) {
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (stream->capture_is_spoilt) return cudaErrorStreamCaptureInvalidated;
  (stream->capture ? stream->capture->work : stream->queue).push_back(std::move(work));
  return Sticky();
}

void RunGrid(const cudaLaunchConfig_t& config, const Work& body) {
  if (settings().lost && settings().lost()) throw Fault{"the device has been lost"};
  Block::Get().StartKernel();
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  std::mt19937 random(settings().seed * 1000003 + device().kernels_run++);
  std::vector<uint32_t> order(size_t{gridDim.x} * gridDim.y * gridDim.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const uint32_t block : order) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    Block::Get().Run(body, config.dynamicSmemBytes, random);
  }
}

cudaError_t Allocate(void** pointer, size_t bytes, void* (GlobalMemory::*allocate)(size_t)) {
  if (const cudaError_t error = OutsideCapture()) return error;
  ++counters().allocations;
  *pointer = (GlobalMemory::Get().*allocate)(bytes);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

// CUDA does not promise to wait for work that still uses the memory, so neither does this.
cudaError_t Free(void* pointer, bool (GlobalMemory::*free)(void*)) {
  if (OutsideCapture() == cudaErrorStreamCaptureUnsupported) return OutsideCapture();
  return pointer == nullptr || (GlobalMemory::Get().*free)(pointer) ? Sticky()
                                                                    : cudaErrorInvalidValue;
}

}  // namespace

Settings& settings() { return device().settings; }
Counters& counters() { return device().counters; }

void Reset() {
  SARDINE_CHECK(device().streams.empty());
  device() = {};
}

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  if (bytes > kMaxSharedBytes) return cudaErrorInvalidValue;
  device().allowed_shared_bytes[kernel] = bytes;
  return Sticky();
}

cudaError_t LaunchKernel(const void* kernel, const cudaLaunchConfig_t& config, Work body) {
  const auto within = [](unsigned size, unsigned most) { return size >= 1 && size <= most; };
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (!within(grid.x, INT32_MAX) || !within(grid.y, 65535) || !within(grid.z, 65535) ||
      !within(block.x * block.y * block.z, kMaxThreads)) {
    return cudaErrorInvalidConfiguration;
  }
  SARDINE_CHECK(block.x % kLanes == 0 && block.y == 1 && block.z == 1);
  const size_t allowed =
      device().allowed_shared_bytes.try_emplace(kernel, kSharedBytesWithoutAsking).first->second;
  if (config.dynamicSmemBytes > allowed) return cudaErrorInvalidValue;
  const cudaError_t error =
      Enqueue(config.stream, [config, body = std::move(body)] { RunGrid(config, body); });
  if (error == cudaSuccess && !config.stream->capture) ++counters().launches;
  counters().kernels.insert(kernel);
  return error;
}

}  // namespace sardine::emulator

// NOLINTNEXTLINE(google-build-using-namespace): CUDA's calls are global.
using namespace sardine::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return device().fault.c_str();
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a call broke CUDA's rules";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 12000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = settings().present ? 1 : 0;
  return settings().present ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulator", settings().capability, 0, settings().multiprocessors};
  return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = settings().memory_bytes;
  *free = *total - GlobalMemory::Get().used();
  return Sticky();
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return Allocate(pointer, bytes, &GlobalMemory::Allocate);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return Allocate(pointer, bytes, &GlobalMemory::AllocatePinned);
}

cudaError_t cudaFree(void* pointer) { return Free(pointer, &GlobalMemory::Free); }
cudaError_t cudaFreeHost(void* pointer) { return Free(pointer, &GlobalMemory::FreePinned); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (Sticky() == cudaSuccess) device().streams.insert(*stream = new EmulatedStream());
  return Sticky();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  const cudaError_t error = cudaStreamSynchronize(stream);
  device().streams.erase(stream);
  delete stream;
  return error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (stream->capture) return OutsideCapture();
  for (const Work& work : std::exchange(stream->queue, {})) Guarded(work);
  return Sticky();
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Enqueue(stream, [=] { std::memset(GlobalMemory::Get().Find(to, bytes), value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

// The host's side must be pinned. CUDA takes other memory too, but may then wait for the stream.
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  counters().uploads += kind == cudaMemcpyHostToDevice ? 1 : 0;
  counters().device_copies += kind == cudaMemcpyDeviceToDevice ? 1 : 0;
  counters().downloaded_bytes += kind == cudaMemcpyDeviceToHost ? width * height : 0;
  const auto find = [=](const void* start, size_t offset, bool host) {
    const void* address = static_cast<const std::byte*>(start) + offset;
    const GlobalMemory& memory = GlobalMemory::Get();
    return host ? memory.FindPinned(address, width) : memory.Find(address, width);
  };
  return Enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(find(to, row * to_pitch, kind == cudaMemcpyDeviceToHost),
                  find(from, row * from_pitch, kind == cudaMemcpyHostToDevice), width);
    }
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (stream->capture) return cudaErrorIllegalState;
  if (Sticky() == cudaSuccess) stream->capture.emplace();
  return Sticky();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  std::optional<EmulatedGraph> captured = std::exchange(stream->capture, std::nullopt);
  if (!captured) return cudaErrorIllegalState;
  if (std::exchange(stream->capture_is_spoilt, false)) return cudaErrorStreamCaptureInvalidated;
  ++counters().captures;
  *graph = new EmulatedGraph(*std::move(captured));
  return Sticky();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, size_t /*flags*/) {
  if (graph == nullptr) return cudaErrorInvalidValue;
  *exec = new EmulatedGraphExec{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  ++counters().graph_launches;
  return Enqueue(stream, [all = exec->work] {
    for (const Work& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  delete exec;
  return cudaSuccess;
}
