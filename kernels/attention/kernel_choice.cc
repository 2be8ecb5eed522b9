#include "kernels/attention/kernel_choice.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kernels/cuda/attention_shapes.h"
#include "kernels/dtype.h"

namespace sardine::kernels::attention {
namespace {

using Reasons = std::vector<std::string>;

// What the call has that `device`'s plain variant lacks.
Reasons GeneralFeatures(const plan::Problem& problem, Device device) {
  const plan::MaskPattern& pattern = problem.key.pattern;
  const plan::Terms& terms = problem.terms;
  const AttentionInputs& in = *problem.inputs;
  const bool gpu = device == Device::kCuda;
  const bool scaled = !in.q_scale.absent() || !in.k_scale.absent() || !in.v_scale.absent();
  Reasons features;
  for (const auto& [present, name] : {
           std::pair(pattern.chunk > 0, "chunks"),
           std::pair(pattern.sink_tokens > 0, "sink tokens"),
           std::pair(!in.mask.dense.absent(), "a dense mask"),
           std::pair(in.mask.tiles.has_value(), "tile lists"),
           std::pair(!in.mask.neighborhood.empty(), "a neighborhood"),
           std::pair(!in.bias.absent(), "a bias"),
           std::pair(terms.softcap > 0, "softcap"),
           std::pair(!in.alibi_slopes.absent(), "ALiBi"),
           std::pair(in.dropout.rate > 0, "dropout"),
           std::pair(gpu && !in.sinks.absent(), "sink logits"),
           std::pair(gpu && scaled, "scales of q, k or v"),
           std::pair(gpu && terms.scale <= 0, "a scale of 0 or less"),
           std::pair(gpu && problem.group() > gpu::kGeneralRows, "so many heads to a KV head"),
       }) {
    if (present) features.emplace_back(name);
  }
  return features;
}

void RefuseGpu(const plan::Problem& problem, const CallConditions& at, Reasons& reasons) {
  if (at.gpu == 0) reasons.push_back(at.no_gpu);
  if (at.gpu != 0 && at.gpu < 80) reasons.push_back(Cat("sm_", at.gpu, " is below sm_80"));
  const auto is_16_bit = [](DType dtype) { return SizeOf(dtype) == 2; };
  if (const DType dtype = problem.inputs->q.dtype; !is_16_bit(dtype)) {
    reasons.push_back(Cat("the inputs are ", NameOf(dtype), ", and a GPU takes f16 or bf16"));
  } else if (!is_16_bit(problem.output_dtype)) {
    reasons.emplace_back("the output is f32, and a GPU gives f16 or bf16");
  }
  if (const int32_t size = std::max(problem.head_dim, problem.value_dim); size > gpu::kMaxHeadDim) {
    reasons.push_back(Cat("the head size of ", size, " is past a GPU's ", gpu::kMaxHeadDim));
  }
}

void RefuseCpu(const AttentionInputs& in, const CallConditions& at, Reasons& reasons) {
  if (!at.no_cpu.empty()) reasons.push_back(at.no_cpu);
  bool on_gpu = at.results_on_gpu;
  for (const Tensor* tensor : {&in.q, &in.k, &in.v, &in.additional_k, &in.additional_v, &in.bias}) {
    on_gpu |= tensor->device == Device::kCuda;
  }
  if (on_gpu) reasons.emplace_back("a tensor is in a GPU's memory");
}

// Why the inputs themselves rule a candidate out, or nothing.
std::string NotAskedFor(const AttentionInputs& in, const Candidate& candidate) {
  if (!in.kernel.empty()) return in.kernel == candidate.name ? "" : Cat("kernel is ", in.kernel);
  if (!candidate.variant) return "it is slow, and runs only if kernel names it";
  if (in.device.value_or(candidate.device) == candidate.device) return "";
  return Cat("device is ", candidate.device == Device::kCpu ? "cuda" : "cpu");
}

}  // namespace

absl::StatusOr<std::vector<KernelVerdict>> Judge(const plan::Problem& problem,
                                                 const CallConditions& conditions) {
  const AttentionInputs& in = *problem.inputs;
  std::vector<KernelVerdict> verdicts;
  std::vector<std::string> names;
  for (const Candidate& candidate : kCandidates) {
    Reasons reasons;
    if (std::string why = NotAskedFor(in, candidate); !why.empty())
      reasons.push_back(std::move(why));
    if (in.kernel == candidate.name && in.device.value_or(candidate.device) != candidate.device) {
      reasons.emplace_back("device names another");
    }
    candidate.device == Device::kCuda ? RefuseGpu(problem, conditions, reasons)
                                      : RefuseCpu(in, conditions, reasons);
    if (candidate.variant == plan::Variant::kPlain) {
      const Reasons features = GeneralFeatures(problem, candidate.device);
      if (!features.empty()) reasons.push_back(Cat("it cannot do ", absl::StrJoin(features, ", ")));
    }
    verdicts.push_back({candidate.name, absl::StrJoin(reasons, "; ")});
    names.emplace_back(candidate.name);
  }
  if (in.kernel.empty() || std::count(names.begin(), names.end(), in.kernel) > 0) return verdicts;
  return Invalid("kernel must be one of ", absl::StrJoin(names, ", "), ", not ", Quote(in.kernel));
}

absl::Status NoKernelError(const AttentionInputs& inputs,
                           const std::vector<KernelVerdict>& verdicts) {
  std::string text = "no kernel can do this.";
  for (size_t i = 0; i < kCandidates.size(); ++i) {
    if (!NotAskedFor(inputs, kCandidates[i]).empty()) continue;
    text += Cat(" ", verdicts[i].kernel, ": ", verdicts[i].refusal, ".");
  }
  return Unsupported(text);
}

}  // namespace sardine::kernels::attention
