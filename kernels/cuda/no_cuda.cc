#include "kernels/cuda/cuda_backend.h"

namespace sardine {

absl::StatusOr<OpenedGpu> OpenCuda(const CudaOptions& /*options*/, PlanCache& /*plans*/) {
  return absl::NotFoundError(
      "this build has no CUDA backend: it was made without the CUDA Toolkit");
}

}  // namespace sardine
