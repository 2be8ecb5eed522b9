// The linker sends the backend's launches through the two functions at the end, so the product
// needs no code for being timed.
#include "bench/gpu_clock.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/status.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's and CUDA's.
extern "C" {
cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);
cudaError_t __real_cudaGraphLaunch(cudaGraphExec_t, cudaStream_t);
cudaError_t cudaProfilerStart();  // Their header is a package of its own.
cudaError_t cudaProfilerStop();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace sardine {
namespace {

struct Mark {
  cudaEvent_t event = nullptr;
  const void* kernel = nullptr;  // That ends here. Null for a graph.
};

struct Recording {
  bool by_kernel = false;
  std::vector<Mark> marks;
};

Recording* recording = nullptr;

cudaError_t Marked(cudaStream_t stream, const void* kernel,
                   const std::function<cudaError_t()>& launch) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (recording == nullptr || cudaStreamIsCapturing(stream, &capture) != cudaSuccess ||
      capture != cudaStreamCaptureStatusNone) {
    return launch();
  }
  const auto mark = [&] {
    Mark& added = recording->marks.emplace_back(Mark{.kernel = kernel});
    const cudaError_t error = cudaEventCreate(&added.event);
    return error != cudaSuccess ? error : cudaEventRecord(added.event, stream);
  };
  if (const cudaError_t error = recording->marks.empty() ? mark() : cudaSuccess) return error;
  const cudaError_t error = launch();
  return error != cudaSuccess ? error : mark();
}

absl::StatusOr<Timings> Record(const GpuWork& work, bool by_kernel) {
  Recording own = {by_kernel};
  recording = &own;
  absl::Status status = work();
  recording = nullptr;
  Timings timings;
  for (size_t i = 1; status.ok() && i < own.marks.size(); ++i) {
    float milliseconds = 0;
    const char* name = "";
    if (cudaEventElapsedTime(&milliseconds, own.marks[i - 1].event, own.marks[i].event) !=
            cudaSuccess ||
        (by_kernel && cudaFuncGetName(&name, own.marks[i].kernel) != cudaSuccess)) {
      status = absl::InternalError("CUDA did not give a kernel's time or name");
    }
    timings[name] += milliseconds / 1e3;
  }
  for (const Mark& mark : own.marks) cudaEventDestroy(mark.event);
  RETURN_IF_ERROR(status);
  return timings;
}

absl::StatusOr<double> Median(const std::function<absl::StatusOr<double>()>& measure) {
  RETURN_IF_ERROR(measure().status());
  std::vector<double> seconds(5);
  for (double& one : seconds) {
    ASSIGN_OR_RETURN(one, measure());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

absl::StatusOr<double> SecondsOnGpu(const GpuWork& work) {
  return Median([&]() -> absl::StatusOr<double> {
    ASSIGN_OR_RETURN(Timings timings, Record(work, /*by_kernel=*/false));
    return timings[""];
  });
}

absl::StatusOr<double> SecondsOnHost(const GpuWork& work) {
  return Median([&]() -> absl::StatusOr<double> {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(work());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

absl::StatusOr<Timings> SecondsByKernel(const GpuWork& work) {
  cudaProfilerStart();
  absl::StatusOr<Timings> timings = Record(work, /*by_kernel=*/true);
  cudaProfilerStop();
  return timings;
}

}  // namespace sardine

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config,
                                                  const void* kernel, void** arguments) {
  return sardine::Marked(config->stream, kernel,
                         [&] { return __real_cudaLaunchKernelExC(config, kernel, arguments); });
}

// The backend answers a refusal with plain launches.
extern "C" cudaError_t __wrap_cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  if (sardine::recording != nullptr && sardine::recording->by_kernel) return cudaErrorNotSupported;
  return sardine::Marked(stream, nullptr, [&] { return __real_cudaGraphLaunch(graph, stream); });
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
