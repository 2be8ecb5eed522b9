#include "kernels/cuda/context.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::gpu {

namespace {

constexpr int kDevice = 0;  // The first visible one.
// A program that is built with a CUDA Toolkit runs on any driver of the same major version.
constexpr int kToolkit = CUDART_VERSION / 1000;
constexpr int kOldestDriver = kToolkit == 12 ? 525 : 580;

constexpr int64_t kMostSpareBytes = 32 << 20;  // In a Buffer.

// The current device belongs to the thread, and the attention library runs on its callers'.
cudaError_t OnDevice(absl::FunctionRef<cudaError_t()> calls) {
  int own = kDevice;
  if (const cudaError_t error = cudaGetDevice(&own)) return error;
  if (own == kDevice) return calls();
  if (const cudaError_t error = cudaSetDevice(kDevice)) return error;
  const cudaError_t error = calls();
  cudaSetDevice(own);
  return error;
}

template <cudaError_t (*Free)(void*)>
void FreeOnDevice(void* data) {
  OnDevice([data] { return Free(data); });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> Context::Open() {
  int devices = 0;
  int driver = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return absl::NotFoundError("there is no NVIDIA driver");
  }
  const std::string version = Cat(driver / 1000, ".", driver % 1000 / 10);
  if (error == cudaErrorInsufficientDriver) {
    return Unsupported("the NVIDIA driver is for CUDA ", version, ", and this build is for CUDA ",
                       kToolkit, ", which needs driver ", kOldestDriver, " or later");
  }
  if (error == cudaErrorNoDevice || (error == cudaSuccess && devices == 0)) {
    return absl::NotFoundError("the NVIDIA driver shows no GPU");
  }
  std::unique_ptr<Context> context(new Context());
  cudaDeviceProp device = {};
  RETURN_IF_ERROR(context->Call("starting CUDA", [&] {
    return error != cudaSuccess ? error : cudaGetDeviceProperties(&device, kDevice);
  }));
  if (device.major < 8) {
    return Unsupported(Quote(device.name), " has compute capability ", device.major, ".",
                       device.minor, ", and the kernels need 8.0 (sm_80) or later");
  }
  // The driver is part of the name because it compiles the PTX for a device that is newer than us.
  context->name_ = Cat(device.name, ", driver ", version);
  context->architecture_ = 10 * device.major + device.minor;
  context->multiprocessors_ = device.multiProcessorCount;
  RETURN_IF_ERROR(context->Call("starting CUDA", [&] {
    return cudaStreamCreateWithFlags(&context->stream_, cudaStreamNonBlocking);
  }));
  return context;
}

Context::~Context() {
  if (stream_ == nullptr) return;
  OnDevice([&] {
    cudaStreamSynchronize(stream_);
    return cudaStreamDestroy(stream_);
  });
}

absl::Status Context::Call(const char* doing, absl::FunctionRef<cudaError_t()> calls) {
  if (!lost_.ok()) return lost_;
  const cudaError_t error = OnDevice(calls);
  if (error == cudaSuccess) return absl::OkStatus();
  const auto failure = [&](cudaError_t cause) {
    return Cat("the GPU failed while ", doing, ": ", cudaGetErrorString(cause));
  };
  if (error == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(failure(error));
  const cudaError_t state =
      stream_ == nullptr ? error : OnDevice([&] { return cudaStreamSynchronize(stream_); });
  if (state == cudaSuccess) return absl::InternalError(failure(error));
  return lost_ = absl::UnavailableError(failure(state));
}

absl::Status Context::Wait() {
  return Call("running", [&] { return cudaStreamSynchronize(stream()); });
}

absl::StatusOr<int64_t> Context::FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(Call("measuring its memory", [&] { return cudaMemGetInfo(&free, &total); }));
  return static_cast<int64_t>(free);
}

absl::StatusOr<Memory> Context::Allocate(Place place, int64_t bytes) {
  const bool device = place == Place::kDevice;
  const size_t size = std::max<int64_t>(bytes, 1);
  void* data = nullptr;
  RETURN_IF_ERROR(Call(Cat("allocating ", CeilDiv(bytes, 1 << 20), " MiB").c_str(), [&] {
    return device ? cudaMalloc(&data, size) : cudaMallocHost(&data, size);
  }));
  return Memory(static_cast<std::byte*>(data),
                device ? FreeOnDevice<cudaFree> : FreeOnDevice<cudaFreeHost>);
}

absl::StatusOr<std::byte*> Lease::Allocate(int64_t bytes) {
  ASSIGN_OR_RETURN(Memory memory, context_.Allocate(Place::kDevice, bytes));
  return blocks_.emplace_back(std::move(memory)).get();
}

absl::StatusOr<std::byte*> Lease::AllocateZeros(int64_t bytes) {
  ASSIGN_OR_RETURN(std::byte * data, Allocate(bytes));
  RETURN_IF_ERROR(context_.Call(
      "clearing memory", [&] { return cudaMemsetAsync(data, 0, bytes, context_.stream()); }));
  RETURN_IF_ERROR(context_.Wait());
  return data;
}

absl::Status Buffer::Reserve(Context& context, int64_t bytes) {
  if (bytes <= bytes_) return absl::OkStatus();
  const int64_t wanted =
      std::max({bytes, bytes_ + std::min(bytes_, kMostSpareBytes), int64_t{4096}});
  memory_.reset();
  bytes_ = 0;
  ASSIGN_OR_RETURN(memory_, context.Allocate(place_, wanted));
  bytes_ = wanted;
  return absl::OkStatus();
}

}  // namespace sardine::kernels::gpu
