#include "tests/kernels/backend_fixture.h"

#include <bit>
#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace sardine {
namespace {

std::vector<BackendMaker> AllBackends() {
  struct Cpu {
    Cpu(const KernelSet& kernels, int threads) : pool(threads), backend(kernels, pool, plans) {}
    ThreadPool pool;
    PlanCache plans;
    CpuBackend backend;
  };
  std::vector<BackendMaker> makers = {{"reference", [](int) { return MakeReferenceBackend(); }}};
  for (const KernelSet& kernels : SupportedKernelSets()) {
    makers.push_back({std::string(kernels.name), [kernels](int threads) {
                        const auto cpu = std::make_shared<Cpu>(kernels, threads);
                        return std::shared_ptr<Backend>(cpu, &cpu->backend);
                      }});
  }
  return makers;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(All, BackendTest, testing::ValuesIn(AllBackends()),
                         testing::PrintToStringParamName());

Rows RowsOf(Backend& backend, const std::vector<float>& values, int width) {
  const Rows rows = backend.Allocate(static_cast<int>(values.size() / width), width).value();
  backend.Write(values, rows);
  return rows;
}

testing::AssertionResult AllNear(const std::vector<float>& got, const std::vector<float>& want,
                                 float tolerance) {
  if (got.size() != want.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - want[i]) <= tolerance) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << got[i] << ", not " << want[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult SameBits(std::span<const float> got, std::span<const float> want) {
  if (got.size() != want.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::bit_cast<uint32_t>(got[i]) == std::bit_cast<uint32_t>(want[i])) continue;
    return testing::AssertionFailure() << "element " << i << " differs by " << got[i] - want[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace sardine
