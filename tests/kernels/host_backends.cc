#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {

std::vector<BackendMaker> AllBackends() {
  std::vector<BackendMaker> makers;
  const auto plans = std::make_shared<plan::PlanCache>();
  for (const cpu::KernelSet& kernels : cpu::SupportedKernelSets()) {
    makers.push_back({std::string(kernels.name),
                      [=](int threads) { return cpu::MakeCpuBackend(kernels, threads, *plans); }});
  }
  makers.push_back({"reference", [](int) { return reference::MakeReferenceBackend(); }});
  return makers;
}

}  // namespace sardine::kernels
