#include "kernels/attention/gpu_trial.h"

#include <cmath>

#include "base/status.h"
#include "kernels/dtype.h"
#include "kernels/reference/reference_attention.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::attention {
namespace {

HostTensor Random(DType dtype, const plan::Shape& shape, uint64_t seed) {
  HostTensor tensor = plan::Zeros("a trial's tensor", dtype, shape).value();
  const std::vector<float> values = RandomFloats(plan::ElementsOf(shape), seed);
  Narrow(values.data(), std::ssize(values), dtype, tensor.data.data());
  return tensor;
}

absl::Status Compare(const HostTensor& found, const HostTensor& wanted, float tolerance) {
  const int64_t size = SizeOf(found.dtype);
  for (int64_t i = 0; i < plan::ElementsOf(found.shape); ++i) {
    std::array<float, 2> pair = {};
    Widen(found.dtype, &found.data[i * size], 1, &pair[0]);
    Widen(found.dtype, &wanted.data[i * size], 1, &pair[1]);
    if (std::abs(pair[0] - pair[1]) <= tolerance) continue;
    return absl::InternalError(Cat("the GPU failed its trial: attention gave ", pair[0],
                                   " where the reference gives ", pair[1]));
  }
  return absl::OkStatus();
}

absl::Status Try(gpu::GpuAttention& gpu, const AttentionInputs& inputs, plan::Variant variant) {
  ASSIGN_OR_RETURN(plan::Problem problem, plan::MakeProblem(inputs, plan::Check::kAll));
  const plan::Tiling tiling = gpu::GpuTiling(problem, variant);
  problem.key.tile = tiling.tile;
  ASSIGN_OR_RETURN(const plan::Plan plan, plan::MakePlan(problem.key));
  AttentionResult found = {Random(inputs.q.dtype, problem.OutputShape(), 0),
                           Random(DType::kF32, problem.LseShape(), 0)};
  AttentionResult wanted = found;
  RETURN_IF_ERROR(gpu.Run({problem,
                           plan,
                           plan::GridOf(problem, plan, tiling.group),
                           variant,
                           found.output.MutableView(),
                           found.lse.MutableView(),
                           {}}));
  RETURN_IF_ERROR(reference::ReferenceAttention(problem, wanted.output.MutableView(),
                                                wanted.lse.MutableView(), {}));
  RETURN_IF_ERROR(Compare(found.output, wanted.output, 4 * RoundingOf(inputs.q.dtype)));
  return Compare(found.lse, wanted.lse, 1e-3F);
}

}  // namespace

absl::Status TryGpu(gpu::GpuAttention& gpu) {
  const HostTensor terms = Random(DType::kF32, {2}, 1);
  for (const DType dtype : {DType::kBf16, DType::kF16}) {
    const HostTensor q = Random(dtype, {40, 2, 64}, 2);
    const HostTensor k = Random(dtype, {140, 1, 64}, 3);
    const HostTensor v = Random(dtype, {140, 1, 64}, 4);
    const HostTensor bias = Random(dtype, {37, 135}, 5);
    AttentionInputs inputs = {q.View(), k.View(), v.View(), {{0, 3, 40}, {0, 5, 140}}};
    inputs.mask.causal = Causal::kBottomRight;
    RETURN_IF_ERROR(Try(gpu, inputs, plan::Variant::kPlain));
    inputs.mask.left = 20;
    inputs.mask.sink_tokens = 2;
    inputs.softcap = 2;
    inputs.bias = bias.View();
    inputs.sinks = inputs.alibi_slopes = terms.View();
    inputs.dropout.rate = 0.125F;
    RETURN_IF_ERROR(Try(gpu, inputs, plan::Variant::kGeneral));
  }
  return absl::OkStatus();
}

}  // namespace sardine::kernels::attention
