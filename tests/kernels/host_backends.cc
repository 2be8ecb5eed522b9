#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine {

std::vector<BackendMaker> AllBackends() {
  std::vector<BackendMaker> makers;
  const auto plans = std::make_shared<PlanCache>();
  for (const KernelSet& kernels : SupportedKernelSets()) {
    makers.push_back({std::string(kernels.name),
                      [=](int threads) { return MakeCpuBackend(kernels, threads, *plans); }});
  }
  makers.push_back({"reference", [](int) { return MakeReferenceBackend(); }});
  return makers;
}

}  // namespace sardine
