#include "kernels/cuda/context.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::gpu {

namespace {

// A program that is built with a CUDA Toolkit runs on any driver of the same major version.
constexpr int kToolkit = CUDART_VERSION / 1000;
constexpr int kOldestDriver = kToolkit == 12 ? 525 : 580;

constexpr int64_t kMostSpareBytes = 32 << 20;  // In a Buffer.

FastPaths UsablePaths(FastPaths wanted, int architecture, int driver) {
  const bool graphs_take_dependents = std::min(driver, CUDART_VERSION) >= 12030;
  const bool hopper = architecture == 90;
  return {
      .hopper_products = wanted.hopper_products && hopper,
      .hopper_attention = wanted.hopper_attention && hopper,
      .fp8_products = wanted.fp8_products && architecture >= 89 && CUDART_VERSION >= 12040,
      .dependent_launch = wanted.dependent_launch && architecture >= 90 && graphs_take_dependents};
}

}  // namespace

void FreeWhenIdle::operator()(std::byte* data) const {
  context->OnDevice([&] {
    cudaStreamSynchronize(context->stream());  // Its error would last, and so come again.
    return place == Place::kDevice ? cudaFree(data) : cudaFreeHost(data);
  });
}

// The current device belongs to the thread, and the attention library runs on its callers'.
cudaError_t Context::OnDevice(absl::FunctionRef<cudaError_t()> calls) const {
  int own = device_;
  if (const cudaError_t error = cudaGetDevice(&own)) return error;
  if (own == device_) return calls();
  if (const cudaError_t error = cudaSetDevice(device_)) return error;
  const cudaError_t error = calls();
  // Choosing a device takes memory on it. The first is only the default, and may be another rank's.
  if (own != 0) cudaSetDevice(own);
  return error;
}

absl::StatusOr<std::unique_ptr<Context>> Context::Open(int device, FastPaths wanted) {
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
  if (error == cudaSuccess && (device < 0 || device >= devices)) {
    return Invalid("there is no GPU ", device, ": the NVIDIA driver shows ", devices);
  }
  std::unique_ptr<Context> context(new Context(device));
  cudaDeviceProp card = {};
  RETURN_IF_ERROR(context->Call("starting CUDA", [&] {
    return error != cudaSuccess ? error : cudaGetDeviceProperties(&card, device);
  }));
  if (card.major < 8) {
    return Unsupported(Quote(card.name), " has compute capability ", card.major, ".", card.minor,
                       ", and the kernels need 8.0 (sm_80) or later");
  }
  // The driver is part of the name because it compiles the PTX for a device that is newer than us.
  context->name_ = Cat(card.name, ", driver ", version);
  context->architecture_ = 10 * card.major + card.minor;
  context->paths_ = UsablePaths(wanted, context->architecture_, driver);
  context->multiprocessors_ = card.multiProcessorCount;
  RETURN_IF_ERROR(context->Call("starting CUDA", [&] {
    const cudaError_t first = cudaStreamCreateWithFlags(&context->stream_, cudaStreamNonBlocking);
    if (first != cudaSuccess) return first;
    return cudaStreamCreateWithFlags(&context->capture_stream_, cudaStreamNonBlocking);
  }));
  return context;
}

Context::~Context() {
  if (stream_ == nullptr) return;
  OnDevice([&] {
    cudaStreamSynchronize(stream_);
    if (capture_stream_ != nullptr) cudaStreamDestroy(capture_stream_);
    return cudaStreamDestroy(stream_);
  });
}

absl::Status Context::Call(const char* doing, absl::FunctionRef<cudaError_t()> calls) {
  if (const std::scoped_lock lock(mutex_); !lost_.ok()) return lost_;
  const cudaError_t error = OnDevice(calls);
  if (error == cudaSuccess) return absl::OkStatus();
  RETURN_IF_ERROR(Check());
  const auto failure = [&](cudaError_t cause) {
    return Cat("the GPU failed while ", doing, ": ", cudaGetErrorString(cause));
  };
  if (error == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(failure(error));
  const cudaError_t state =
      stream_ == nullptr ? error : OnDevice([&] { return cudaStreamSynchronize(stream_); });
  if (state == cudaSuccess) return absl::InternalError(failure(error));
  return Lose(absl::UnavailableError(failure(state)));
}

absl::Status Context::Wait() {
  RETURN_IF_ERROR(Call("running", [&] { return cudaStreamSynchronize(stream()); }));
  return Check();
}

absl::Status Context::Wait(cudaEvent_t event) {
  RETURN_IF_ERROR(Call("running", [&] { return cudaEventSynchronize(event); }));
  return Check();
}

absl::Status Context::Check() {
  const absl::Status status = check_ == nullptr ? absl::OkStatus() : check_();
  return status.ok() ? status : Lose(absl::UnavailableError(status.message()));
}

absl::Status Context::Lose(const absl::Status& why) {
  const std::scoped_lock lock(mutex_);
  lost_.Update(why);
  return lost_;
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
  return Memory(static_cast<std::byte*>(data), {this, place});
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
