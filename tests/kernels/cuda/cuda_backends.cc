#include "base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {

std::vector<BackendMaker> AllBackends() {
  std::vector<BackendMaker> makers;
  const auto plans = std::make_shared<plan::PlanCache>();
  for (const DType operands : {DType::kBf16, DType::kF16}) {
    const auto make = [=](int threads) {
      return gpu::OpenCuda({operands, threads}, *plans).value().backend;
    };
    makers.push_back(
        {Cat("cuda_", NameOf(operands)), make, {DType::kF16, DType::kBf16, DType::kInt8}});
  }
  return makers;
}

}  // namespace sardine::kernels
