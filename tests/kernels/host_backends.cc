#include <fstream>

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

// The resident part of the mappings that ask for huge pages, as only arenas do. The process's total
// would also count what the allocator and the sanitizers hold back.
int64_t BytesHeldForBackends() {
  std::ifstream mappings("/proc/self/smaps");
  int64_t total = 0;
  int64_t kilobytes = 0;
  for (std::string line; std::getline(mappings, line);) {
    if (line.starts_with("Rss:")) kilobytes = std::stoll(line.substr(4));
    if (line.starts_with("VmFlags:") && line.find(" hg") != std::string::npos) total += kilobytes;
  }
  return total << 10;
}

}  // namespace sardine::kernels
