// The runtime's calls for devices, memory and launches. Those for streams are in streams.cc.
#include <algorithm>
#include <cstring>
#include <span>

#include "base/status.h"
#include "tests/emulator/device.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/grid.h"
#include "tests/emulator/program.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
// CUDA's names.
namespace sardine::emulator {
namespace {

constexpr int kSharedBytesWithoutAsking = 48 << 10;
constexpr int kSharedBytesOfCuda = 1 << 10;  // That it takes for each block.
constexpr int kThreadsPerMultiprocessor = 1536;

thread_local int current_device = 0;

int Architecture() { return 10 * settings().capability + settings().minor; }

// For any device but sm_90, the least that a supported one allows: sm_86's.
int MaxSharedBytes() { return (Architecture() == 90 ? 227 : 99) << 10; }

bool CanRun(const Kernel& kernel) {
  return kernel.architecture == 90 ? Architecture() == 90 : Architecture() >= kernel.architecture;
}

Mishap MishapOf(const Grid& grid) {
  const std::string& word = settings().mishap_in;
  const bool befalls = grid.kernel->name.find(word) != std::string::npos ||
                       (grid.dependent && word == "dependent") ||
                       word == Cat("sm_", grid.kernel->architecture);
  return befalls ? settings().mishap : Mishap::kNone;
}

void RunKernel(const Grid& grid) {
  if (settings().lost && settings().lost()) throw Fault{"the device has been lost"};
  const Mishap mishap = MishapOf(grid);
  if (mishap == Mishap::kFault) throw Fault{Cat("a planted fault in ", grid.kernel->name)};
  if (mishap == Mishap::kHang) throw Hang();
  RunGrid(grid, settings().seed * 1000003 + device().kernels_run++, mishap == Mishap::kWrongSums);
}

size_t AllowedSharedBytes(const void* function) {
  return device()
      .allowed_shared_bytes.try_emplace(function, kSharedBytesWithoutAsking)
      .first->second;
}

cudaError_t Allocate(void** pointer, size_t bytes, void* (GlobalMemory::*allocate)(size_t)) {
  const std::scoped_lock lock(DeviceMutex());
  if (const cudaError_t error = OutsideCapture()) return error;
  ++counters().allocations;
  *pointer = (GlobalMemory::Get().*allocate)(bytes);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

// CUDA does not promise to wait for work that still uses the memory, so neither does this.
cudaError_t Free(void* pointer, bool (GlobalMemory::*free)(void*)) {
  const std::scoped_lock lock(DeviceMutex());
  if (OutsideCapture() == cudaErrorStreamCaptureUnsupported) return OutsideCapture();
  return pointer == nullptr || (GlobalMemory::Get().*free)(pointer) ? Sticky()
                                                                    : cudaErrorInvalidValue;
}

}  // namespace

Device& device() {
  static auto* device = new Device();
  return *device;
}

std::recursive_mutex& DeviceMutex() {
  static auto* mutex = new std::recursive_mutex();
  return *mutex;
}

cudaError_t Sticky() {
  const std::scoped_lock lock(DeviceMutex());
  if (current_device != device().ordinal.value_or(current_device) && device().fault.empty()) {
    device().fault = "another device is current";
  }
  return device().fault.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t Guarded(const Work& work) {
  try {
    if (Sticky() == cudaSuccess) work();
  } catch (const Fault& fault) {
    device().fault = fault.message;
  }
  return Sticky();
}

bool IsRefused(std::string_view call) {
  counters().refusals += call == settings().refused ? 1 : 0;
  return call == settings().refused;
}

std::byte* DeviceBytes(const void* address, size_t bytes) {
  return GlobalMemory::Get().Find(reinterpret_cast<uintptr_t>(address), bytes);
}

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
  const std::scoped_lock lock(DeviceMutex());
  counters().contexts.insert(device);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulator"};
  properties->major = settings().capability;
  properties->minor = settings().minor;
  properties->multiProcessorCount = settings().multiprocessors;
  return device >= 0 && device < settings().devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int bytes) {
  const std::scoped_lock lock(DeviceMutex());
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || bytes > MaxSharedBytes()) {
    return cudaErrorInvalidValue;
  }
  device().allowed_shared_bytes[function] = bytes;
  return Sticky();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const std::scoped_lock lock(DeviceMutex());
  return Guarded([&] {
    *attributes = {};
    attributes->ptxVersion = KernelOf(function).ptx_architecture;
    attributes->maxThreadsPerBlock = static_cast<int>(KernelOf(function).max_threads);
  });
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  const std::scoped_lock lock(DeviceMutex());
  return Guarded([&] { *name = KernelOf(function).name.c_str(); });
}

// PTX does not say how many registers a kernel will get, so they are not counted.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  const std::scoped_lock lock(DeviceMutex());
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
  const std::scoped_lock lock(DeviceMutex());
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
  if (threads % kLanes != 0) return cudaErrorNotSupported;
  if (!CanRun(*grid.kernel)) return cudaErrorNoKernelImageForDevice;
  for (const cudaLaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != cudaLaunchAttributeProgrammaticStreamSerialization)
      return cudaErrorNotSupported;
    grid.dependent = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
  if (grid.dependent && Architecture() < 90) return cudaErrorNotSupported;
  counters().dependent_launches += grid.dependent ? 1 : 0;
  grid.parameters.assign(grid.kernel->parameter_bytes, std::byte{0xFF});
  for (const auto& [offset, bytes] : grid.kernel->parameters) {
    std::memcpy(&grid.parameters[offset], *arguments++, bytes);
  }
  const cudaError_t error =
      EnqueueWork(config->stream, [grid = std::move(grid)] { RunKernel(grid); });
  if (error == cudaSuccess && !IsCapturing(config->stream)) ++counters().launches;
  return error;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::scoped_lock lock(DeviceMutex());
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

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return EnqueueWork(stream, [=] { std::memset(DeviceBytes(to, bytes), value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

// The host's side must be pinned. CUDA takes other memory too, but may then wait for the stream.
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  const std::scoped_lock lock(DeviceMutex());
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
  return EnqueueWork(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(find(to, row * to_pitch, kind == cudaMemcpyDeviceToHost),
                  find(from, row * from_pitch, kind == cudaMemcpyHostToDevice), width);
    }
  });
}

// These only mark what a profiler should look at.
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
