#include "kernels/cuda/context.h"

#include <algorithm>

#include "kernels/base/integers.h"
#include "kernels/base/status.h"

namespace sardine::gpu {

absl::StatusOr<std::unique_ptr<Context>> Context::Open() {
  int devices = 0;
  int driver = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return absl::NotFoundError("there is no NVIDIA driver");
  }
  if (error == cudaErrorNoDevice || (error == cudaSuccess && devices == 0)) {
    return absl::NotFoundError("the NVIDIA driver shows no GPU");
  }
  std::unique_ptr<Context> context(new Context());
  RETURN_IF_ERROR(context->Check(error, "starting CUDA"));
  cudaDeviceProp device = {};
  RETURN_IF_ERROR(context->Check(cudaGetDeviceProperties(&device, 0), "starting CUDA"));
  if (device.major < 8) {
    return Unsupported(Quote(device.name), " has compute capability ", device.major, ".",
                       device.minor, ", and the kernels need 8.0 (sm_80) or later");
  }
  // The driver is part of the name because it compiles the PTX for a device that is newer than us.
  context->name_ = Cat(device.name, ", driver ", driver / 1000, ".", driver % 1000 / 10);
  context->architecture_ = 10 * device.major + device.minor;
  context->multiprocessors_ = device.multiProcessorCount;
  RETURN_IF_ERROR(context->Check(
      cudaStreamCreateWithFlags(&context->stream_, cudaStreamNonBlocking), "starting CUDA"));
  return context;
}

Context::~Context() {
  if (stream_ == nullptr) return;
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
}

absl::Status Context::Check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess || !lost_.ok()) return lost_;
  const std::string message = Cat("the GPU failed while ", doing, ": ", cudaGetErrorString(error));
  if (error == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(message);
  return lost_ = absl::UnavailableError(message);
}

absl::Status Context::Wait() { return Check(cudaStreamSynchronize(stream_), "running"); }

absl::StatusOr<int64_t> Context::FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(Check(cudaMemGetInfo(&free, &total), "measuring its memory"));
  return static_cast<int64_t>(free);
}

absl::StatusOr<Memory> Context::Allocate(Place place, int64_t bytes) {
  const bool device = place == Place::kDevice;
  const size_t size = std::max<int64_t>(bytes, 1);
  void* data = nullptr;
  RETURN_IF_ERROR(Check(device ? cudaMalloc(&data, size) : cudaMallocHost(&data, size),
                        Cat("allocating ", CeilDiv(bytes, 1 << 20), " MiB").c_str()));
  return Memory(static_cast<std::byte*>(data), device ? cudaFree : cudaFreeHost);
}

absl::StatusOr<std::byte*> Context::Keep(int64_t bytes) {
  ASSIGN_OR_RETURN(Memory memory, Allocate(Place::kDevice, bytes));
  return kept_.emplace_back(std::move(memory)).get();
}

absl::StatusOr<std::byte*> Context::KeepZeros(int64_t bytes) {
  ASSIGN_OR_RETURN(std::byte * data, Keep(bytes));
  RETURN_IF_ERROR(Check(cudaMemsetAsync(data, 0, bytes, stream_), "clearing memory"));
  return data;
}

absl::Status Buffer::Reserve(Context& context, int64_t bytes) {
  if (bytes <= bytes_) return absl::OkStatus();
  const int64_t wanted = std::max({bytes, 2 * bytes_, int64_t{4096}});
  memory_.reset();
  bytes_ = 0;
  ASSIGN_OR_RETURN(memory_, context.Allocate(place_, wanted));
  bytes_ = wanted;
  return absl::OkStatus();
}

}  // namespace sardine::gpu
