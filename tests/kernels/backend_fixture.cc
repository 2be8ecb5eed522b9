#include "tests/kernels/backend_fixture.h"

#include <bit>
#include <cmath>

#include "tests/support/status_matchers.h"

namespace sardine {

INSTANTIATE_TEST_SUITE_P(All, BackendTest, testing::ValuesIn(AllBackends()),
                         testing::PrintToStringParamName());

Rows RowsOf(Backend& backend, const std::vector<float>& values, int width, DType dtype) {
  const Rows rows = backend.Allocate(static_cast<int>(values.size() / width), width, dtype).value();
  backend.Write(values, rows);
  return rows;
}

void RunStep(Backend& backend, const std::function<void()>& operations, const Batch& batch,
             std::span<const AttentionSpec> attentions) {
  backend.BeginStep(batch, attentions);
  operations();
  EXPECT_OK(backend.EndStep());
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
