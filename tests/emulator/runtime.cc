// The runtime's calls. Work in a stream runs only when the host waits for it, which is the latest
// that CUDA allows, so a buffer that is reused or read too early gives a wrong answer.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <optional>

#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/grid.h"
#include "tests/emulator/program.h"

using Work = std::function<void()>;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
// CUDA's names.
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  std::vector<Work> queue;
  std::optional<CUgraph_st> capture;
  bool capture_is_spoilt = false;
};
struct CUevent_st {
  std::optional<std::chrono::steady_clock::time_point> reached;
};

namespace sardine::emulator {
namespace {

// The least that any supported device allows: sm_86's.
constexpr int kMaxSharedBytes = 99 << 10;
constexpr int kSharedBytesWithoutAsking = 48 << 10;
constexpr int kSharedBytesOfCuda = 1 << 10;  // That it takes for each block.
constexpr int kThreadsPerMultiprocessor = 1536;

thread_local int current_device = 0;

struct Device {
  Settings settings;
  Counters counters;
  std::string fault;
  std::set<cudaStream_t> streams;
  std::map<const void*, int> allowed_shared_bytes;
  uint32_t kernels_run = 0;
  int64_t graphs = 0;
};

Device& device() {
  static auto* device = new Device();
  return *device;
}

cudaError_t Sticky() {
  if (current_device != 0 && device().fault.empty()) device().fault = "another device is current";
  return device().fault.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

bool IsRefused(std::string_view call) {
  counters().refusals += call == settings().refused ? 1 : 0;
  return call == settings().refused;
}

size_t AllowedSharedBytes(const void* function) {
  return device()
      .allowed_shared_bytes.try_emplace(function, kSharedBytesWithoutAsking)
      .first->second;
}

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
int64_t GraphsHeld() { return device().graphs; }

void Throw(const char* message) { throw Fault{message}; }

void ThrowOutOfBounds(int64_t offset, size_t bytes, size_t size, const char* space) {
  throw Fault{Cat("out of bounds: ", bytes, " bytes at ", offset, " of ", size, space)};
}

void Reset() {
  SARDINE_CHECK(device().streams.empty());
  device() = {};
}

}  // namespace sardine::emulator

// NOLINTNEXTLINE(google-*): CUDA's calls are global.
using namespace sardine::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return device().fault.c_str();
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a call broke CUDA's rules";
}

// Errors are returned, and not kept for this.
cudaError_t cudaGetLastError() { return Sticky(); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = settings().devices;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= settings().devices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulator"};
  properties->major = settings().capability;
  properties->multiProcessorCount = settings().multiprocessors;
  return device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int bytes) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || bytes > kMaxSharedBytes) {
    return cudaErrorInvalidValue;
  }
  device().allowed_shared_bytes[function] = bytes;
  return Sticky();
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  return Guarded([&] { *name = KernelOf(function).name.c_str(); });
}

// PTX does not say how many registers a kernel will get, so they are not counted.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  const size_t fit =
      settings().shared_bytes_per_multiprocessor / (shared_bytes + kSharedBytesOfCuda);
  *blocks = shared_bytes > AllowedSharedBytes(function)
                ? 0
                : std::min<int>(fit, kThreadsPerMultiprocessor / threads);
  return Sticky();
}

// The arguments are copied now, as CUDA does.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  if (IsRefused("cudaLaunchKernelExC")) return cudaErrorLaunchOutOfResources;
  const auto [x, y, z] = config->gridDim;
  Grid grid = {.blocks = {x, y, z},
               .threads = {config->blockDim.x, config->blockDim.y, config->blockDim.z},
               .shared_bytes = config->dynamicSmemBytes};
  if (const cudaError_t error = Guarded([&] { grid.kernel = &KernelOf(function); })) return error;
  const auto within = [](int64_t size, int64_t most) { return size >= 1 && size <= most; };
  const int64_t threads = int64_t{grid.threads[0]} * grid.threads[1] * grid.threads[2];
  if (!within(x, INT32_MAX) || !within(y, 65535) || !within(z, 65535) ||
      !within(threads, grid.kernel->max_threads)) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.shared_bytes > AllowedSharedBytes(function)) return cudaErrorInvalidValue;
  if (threads % kLanes != 0 || config->numAttrs != 0) return cudaErrorNotSupported;
  grid.parameters.assign(grid.kernel->parameter_bytes, std::byte{0xFF});
  for (const auto& [offset, bytes] : grid.kernel->parameters) {
    std::memcpy(&grid.parameters[offset], *arguments++, bytes);
  }
  const cudaError_t error = Enqueue(config->stream, [grid = std::move(grid)] {
    if (settings().lost && settings().lost()) throw Fault{"the device has been lost"};
    RunGrid(grid, settings().seed * 1000003 + device().kernels_run++);
  });
  if (error == cudaSuccess && !config->stream->capture) ++counters().launches;
  return error;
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
  if (Sticky() == cudaSuccess) device().streams.insert(*stream = new CUstream_st());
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
  const auto address = reinterpret_cast<uintptr_t>(to);
  return Enqueue(stream,
                 [=] { std::memset(GlobalMemory::Get().Find(address, bytes), value, bytes); });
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
    return host ? memory.FindPinned(address, width)
                : memory.Find(reinterpret_cast<uintptr_t>(address), width);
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
  if (stream->capture || IsRefused("cudaStreamBeginCapture")) return cudaErrorIllegalState;
  if (Sticky() == cudaSuccess) stream->capture.emplace();
  return Sticky();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  std::optional<CUgraph_st> captured = std::exchange(stream->capture, std::nullopt);
  if (!captured) return cudaErrorIllegalState;
  if (std::exchange(stream->capture_is_spoilt, false) || IsRefused("cudaStreamEndCapture")) {
    return cudaErrorStreamCaptureInvalidated;
  }
  ++counters().captures;
  *graph = new CUgraph_st(*std::move(captured));
  return Sticky();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (!device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  if (IsRefused("cudaGraphInstantiate")) return cudaErrorMemoryAllocation;
  if (graph == nullptr) return cudaErrorInvalidValue;
  *exec = new CUgraphExec_st{*graph};
  ++device().graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  if (IsRefused("cudaGraphLaunch")) return cudaErrorInvalidValue;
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
  --device().graphs;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(
    const char* /*name*/, void** function, unsigned /*version*/, unsigned long long /*flags*/,
    cudaDriverEntryPointQueryResult* /*result*/) {  // NOLINT(google-runtime-int)
  *function = nullptr;
  return cudaSuccess;
}

// These only mark what a profiler should look at.
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st();
  return Sticky();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->reached.reset();
  return Enqueue(stream, [event] { event->reached = std::chrono::steady_clock::now(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->reached || !end->reached) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->reached - *start->reached).count();
  return Sticky();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
