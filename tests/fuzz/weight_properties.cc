#include "tests/fuzz/weight_properties.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

absl::StatusOr<std::vector<float>> HeldBy(kernels::Backend& backend,
                                          const kernels::TensorSource& source) {
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Matrix> matrix, backend.LoadMatrix({source}));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> rows,
                   backend.Allocate(matrix->outputs, matrix->inputs, DType::kF32));
  std::vector<int32_t> ids(matrix->outputs);
  std::iota(ids.begin(), ids.end(), 0);
  kernels::Batch batch = {.tables = {}};
  batch.AppendRows(ids, 0);
  backend.BeginStep(batch, {});
  backend.Embed(matrix, {}, rows);
  RETURN_IF_ERROR(backend.EndStep());
  return backend.Read(rows);
}

}  // namespace

kernels::Backend& FuzzedBackend() {
  static kernels::plan::PlanCache plans;
  static const auto backend = MakeCpuBackend(kernels::cpu::SupportedKernelSets().front(), 1, plans);
  return *backend;
}

std::string RandomData(int64_t size, std::minstd_rand& random) {
  const bool tame = random() % 8 != 0;
  std::string data(size, '\0');
  for (int64_t i = 0; i < size; ++i) {
    const auto byte = static_cast<uint8_t>(random());
    data[i] = static_cast<char>(!tame ? byte : i % 2 == 0 ? byte & 0xF7 : (byte & 0x83) | 0x38);
  }
  return data;
}

void CheckHeld(const kernels::TensorSource& source) {
  static const auto reference = kernels::reference::MakeReferenceBackend();
  const absl::StatusOr<std::vector<float>> got = HeldBy(FuzzedBackend(), source);
  const absl::StatusOr<std::vector<float>> want = HeldBy(*reference, source);
  CheckRefusal(got.status());
  FUZZ_CHECK(got.ok() == want.ok(), got.status().ToString(), want.status().ToString());
  if (!got.ok()) return;
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  SARDINE_CHECK(std::ranges::equal(*got, *want, same));
}

}  // namespace sardine
