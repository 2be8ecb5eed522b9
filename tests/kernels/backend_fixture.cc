#include "tests/kernels/backend_fixture.h"

#include <bit>
#include <cmath>

#include "tests/support/status_matchers.h"

namespace sardine::kernels {

INSTANTIATE_TEST_SUITE_P(All, BackendTest, testing::ValuesIn(AllBackends()),
                         testing::PrintToStringParamName());

Owned<Rows> RowsOf(Backend& backend, const std::vector<float>& values, int width, DType dtype) {
  Owned<Rows> rows =
      backend.Allocate(static_cast<int>(values.size() / width), width, dtype).value();
  backend.Write(values, rows);
  return rows;
}

void RunStep(Backend& backend, const std::function<void()>& operations, const Batch& batch,
             std::span<const AttentionSpec> attentions) {
  backend.BeginStep(batch, attentions);
  operations();
  EXPECT_OK(backend.EndStep());
}

std::vector<float> Linear(Backend& backend, const Matrix& matrix, const std::vector<float>& in,
                          DType out_type) {
  const Owned<Rows> rows = RowsOf(backend, in, matrix.inputs, backend.OperandType());
  const Owned<Rows> out = backend.Allocate(rows->count, matrix.outputs, out_type).value();
  RunStep(backend, [&] { backend.Linear(rows, matrix, out); });
  return backend.Read(out);
}

std::vector<float> Linear(Backend& backend, const MatrixSource& source,
                          const std::vector<float>& in, DType out_type) {
  const Owned<Matrix> matrix = backend.LoadMatrix(source).value();
  return Linear(backend, *matrix, in, out_type);
}

std::vector<float> Mix(Backend& backend, const ExpertsSource& source, const std::vector<float>& in,
                       const std::vector<float>& scores) {
  const DType operands = backend.OperandType();
  const Owned<Experts> experts = backend.LoadExperts(source).value();
  const Owned<Rows> rows = RowsOf(backend, in, source.down[0].outputs(), operands);
  const Owned<Rows> scored = RowsOf(backend, scores, experts->count);
  const int slots = source.max_rows * source.routing.chosen;
  const Owned<Rows> inputs = backend.Allocate(slots, rows->width, operands).value();
  const Owned<Rows> mlp = backend.Allocate(slots, source.gate_up[0].outputs(), operands).value();
  const Owned<Rows> outputs = backend.Allocate(slots, rows->width, DType::kF32).value();
  const ExpertRows work = {inputs, mlp, outputs};
  const Owned<Rows> out = backend.Allocate(rows->count, rows->width, DType::kF32).value();
  RunStep(backend, [&] { backend.MixExperts(rows, scored, experts, work, out); });
  return backend.Read(out);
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

}  // namespace sardine::kernels
