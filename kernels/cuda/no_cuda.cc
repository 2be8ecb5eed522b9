#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/gpu_attention.h"

namespace sardine::kernels::gpu {
namespace {

absl::Status NoCuda() {
  return absl::NotFoundError(
      "this build has no CUDA backend: ./run build adds it, if the CUDA Toolkit is installed");
}

}  // namespace

absl::StatusOr<OpenedGpu> OpenCuda(const CudaOptions& /*options*/, plan::PlanCache& /*plans*/) {
  return NoCuda();
}

absl::StatusOr<std::unique_ptr<GpuAttention>> OpenGpuAttention() { return NoCuda(); }

}  // namespace sardine::kernels::gpu
