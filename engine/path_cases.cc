#include "engine/path_cases.h"

#include "base/status.h"
#include "kernels/reference/probe.h"

namespace sardine::engine {
namespace {

using kernels::reference::Probe;
using Results = std::vector<kernels::reference::Result>;

// A product of the first is one sum, and one of the second is added up from segments.
constexpr int kShortInputs = 328;
constexpr int kLongInputs = 1096;

// Cut for one multiprocessor, these reach every tile.
std::vector<int> RowsOfProducts(bool every_batch) {
  return every_batch ? std::vector{130, 70, 40, 20, 5} : std::vector{130};
}

// Each length of sum, with a gate and without, and into each type.
absl::Status ProbeLinears(Probe& probe, kernels::reference::LinearCase linear) {
  for (const int inputs : {kShortInputs, kLongInputs}) {
    for (const bool gated : {true, false}) {
      linear.inputs = inputs;
      linear.gated = gated;
      linear.narrow = gated == (inputs == kLongInputs);
      RETURN_IF_ERROR(probe.Linear(linear).status());
    }
  }
  return absl::OkStatus();
}

absl::Status ProbeProducts(Probe& probe, const PathTrial& trial, bool every_batch) {
  const DType operands = trial.gpu.operands;
  const std::vector<int> rows = RowsOfProducts(every_batch);
  if (trial.gpu.paths.hopper_products) {
    RETURN_IF_ERROR(ProbeLinears(probe, {std::string(kernels::NameOf(operands)), operands, rows}));
    RETURN_IF_ERROR(probe.Adapters());
    RETURN_IF_ERROR(probe.ActivationsAndLayerNorm());
    RETURN_IF_ERROR(probe.MixtureOfExperts({.chosen = 2}, rows));
    if (std::ranges::any_of(trial.attentions, &TrialAttention::latent)) {
      RETURN_IF_ERROR(probe.ProductsByHead());
    }
  }
  if (!trial.gpu.paths.fp8_products) return absl::OkStatus();
  for (const kernels::Coding& coding : trial.fp8_codings) {
    RETURN_IF_ERROR(ProbeLinears(
        probe,
        {.name = "FP8", .dtype = operands, .rows = rows, .coding = coding, .fp8_products = true}));
  }
  return absl::OkStatus();
}

absl::Status ProbeAttentions(Probe& probe, const PathTrial& trial) {
  for (const TrialAttention& shape : trial.attentions) {
    RETURN_IF_ERROR(probe.Attention({.kv_type = trial.kv_dtype,
                                     .group = shape.group,
                                     .head_dim = shape.head_dim,
                                     .latent = shape.latent,
                                     .queries = 34 + 64 / shape.group,  // A prefill's whole block.
                                     .window = shape.window != 0 ? 100 : 1 << 20,
                                     .softcap = shape.softcap != 0 ? 3.0F : 0,
                                     .sinks = shape.sinks != 0}));
  }
  // A vision tower or a draft model may have any other size, and a tower's cache is never int8.
  const DType kv_type = trial.kv_dtype == DType::kInt8 ? DType::kScaled16 : trial.kv_dtype;
  for (const int head_dim : {64, 72, 256}) {
    RETURN_IF_ERROR(probe.Attention({kv_type, 2, head_dim, 0, /*queries=*/35, /*window=*/20}));
  }
  return absl::OkStatus();
}

// The cases of the trial's paths, on a backend with `gpu`'s.
absl::StatusOr<Results> ProbeGpu(const PathTrial& trial, const kernels::gpu::CudaOptions& gpu,
                                 const GpuOpener& open_gpu) {
  kernels::plan::PlanCache plans;
  ASSIGN_OR_RETURN(const kernels::gpu::OpenedGpu opened, open_gpu(gpu, plans));
  if (opened.paths != gpu.paths) return Unsupported("the GPU or this build lacks such a path");
  Probe probe(*opened.backend, gpu.operands);
  RETURN_IF_ERROR(ProbeProducts(probe, trial, gpu.paths != kernels::gpu::FastPaths()));
  if (trial.gpu.paths.hopper_attention) RETURN_IF_ERROR(ProbeAttentions(probe, trial));
  RETURN_IF_ERROR(probe.Chain());
  return probe.results();
}

absl::Status CompareAll(const Results& got, const Results& want, float slack,
                        std::string_view peer) {
  for (size_t i = 0; i < want.size(); ++i) {
    RETURN_IF_ERROR(kernels::reference::Compare(got[i], want[i], slack, peer));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCases(const PathTrial& trial, const GpuOpener& open_gpu) {
  kernels::gpu::CudaOptions portable = trial.gpu;
  portable.paths = {};
  kernels::gpu::CudaOptions in_turn = trial.gpu;
  in_turn.multiprocessors = 1;
  in_turn.paths.dependent_launch = false;
  ASSIGN_OR_RETURN(const Results want, ProbeGpu(trial, portable, open_gpu));
  ASSIGN_OR_RETURN(const Results narrow, ProbeGpu(trial, in_turn, open_gpu));
  // Either may be a whole tolerance from the exact result.
  RETURN_IF_ERROR(CompareAll(narrow, want, 2, "the portable kernel"));
  ASSIGN_OR_RETURN(const Results as_served, ProbeGpu(trial, trial.gpu, open_gpu));
  return CompareAll(as_served, narrow, 0, "one multiprocessor with plain launches");
}

}  // namespace sardine::engine
