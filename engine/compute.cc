#include "engine/compute.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/status.h"
#include "base/topology.h"
#include "engine/path_trial.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/attention_shapes.h"
#include "kernels/reference/self_check.h"

namespace sardine::engine {
namespace {

// For what a GPU takes after start-up: graphs, kernels' code, plans and the sampler's scratch.
constexpr int64_t kGpuReserveBytes = int64_t{512} << 20;

// A small case for each rule and size of key that the model's layers have.
std::vector<kernels::ScanShape> ScansOf(const model::ModelConfig& config) {
  std::vector<kernels::ScanShape> scans;
  for (const model::LayerConfig& layer : config.layers) {
    if (!layer.recurrent()) continue;
    kernels::ScanShape small = {.heads = 2, .key_heads = 1, .key_dim = 11, .value_dim = 19};
    if (const auto* scan = std::get_if<model::ScanConfig>(&layer.mixer)) {
      small.rule = scan->shape.rule;
      small.key_dim = scan->shape.key_dim;
    }
    if (std::ranges::count(scans, small) == 0) scans.push_back(small);
  }
  return scans;
}

absl::StatusOr<Compute> StartCpu(const ComputeOptions& options, const model::ModelConfig& config,
                                 const std::vector<kernels::Coding>& codings,
                                 kernels::plan::PlanCache& plans) {
  const kernels::cpu::KernelSet kernels = kernels::cpu::SupportedKernelSets().front();
  kernels::plan::PlanCache unused_plans;
  // AMX starts at 32 rows.
  RETURN_IF_ERROR(kernels::reference::SelfCheck(
      *kernels::cpu::MakeCpuBackend(kernels, options.threads, unused_plans),
      {.rows = {35, 11}, .codings = codings, .scans = ScansOf(config)}));
  std::vector<Team> teams = PlaceThreads(DescribeCpus("/", AllowedCpus()), options.threads);
  return Compute{Device::kCpu, kernels::cpu::MakeCpuBackend(kernels, std::move(teams), plans),
                 options.host_bytes};
}

absl::Status CheckPortableKernels(const ComputeOptions& options, const model::ModelConfig& config,
                                  DType operands, const std::vector<kernels::Coding>& codings) {
  // Cut for one multiprocessor, even a small product goes through the large tiles.
  kernels::plan::PlanCache unused_plans;
  ASSIGN_OR_RETURN(const kernels::gpu::OpenedGpu on_trial,
                   options.open_gpu({operands, 1, options.gpu}, unused_plans));
  std::set<std::array<int, 3>> shapes;
  for (const model::LayerConfig& layer : config.layers) {
    if (!layer.attends()) continue;
    const model::AttentionConfig& attention = layer.attention();
    if (attention.buckets > 0 && attention.head_dim > kernels::gpu::kMaxBiasedDim) {
      return Unsupported("the head size is ", attention.head_dim, ", and with a bias by distance ",
                         "the limit on a GPU is ", kernels::gpu::kMaxBiasedDim);
    }
    shapes.insert(
        {attention.heads / attention.kv_heads, attention.head_dim, attention.latent.rank});
  }
  for (const auto& [group, head_dim, latent] : shapes) {
    RETURN_IF_ERROR(kernels::reference::SelfCheck(
        *on_trial.backend, {.rows = {70, 40, 20, 11},
                            .inputs = 1301,
                            .queries = 2 + 128 / group,  // More rows than a block has.
                            .group = group,
                            .head_dim = head_dim,
                            .latent = latent,
                            .kv_types = {options.kv_dtype},
                            .codings = codings,
                            .scans = ScansOf(config)}));
  }
  return absl::OkStatus();
}

absl::StatusOr<Compute> StartGpu(const ComputeOptions& options, const model::ModelConfig& config,
                                 DType stored, const std::vector<kernels::Coding>& codings,
                                 kernels::plan::PlanCache& plans) {
  const DType operands = options.dtype.value_or(stored == DType::kF16 ? stored : DType::kBf16);
  RETURN_IF_ERROR(CheckPortableKernels(options, config, operands, codings));
  kernels::gpu::CudaOptions wanted = {operands, 0, options.gpu, options.gpu_paths};
  {
    // Opening a GPU runs no kernel, and so is safe with paths that have not been tried.
    kernels::plan::PlanCache unused_plans;
    ASSIGN_OR_RETURN(const kernels::gpu::OpenedGpu offer, options.open_gpu(wanted, unused_plans));
    wanted.paths = offer.paths;
  }
  wanted.paths = ProvenPaths(options, wanted, config, codings);
  ASSIGN_OR_RETURN(kernels::gpu::OpenedGpu gpu, options.open_gpu(wanted, plans));
  const auto share = static_cast<int64_t>(options.gpu_memory_share * gpu.free_bytes);
  return Compute{Device::kCuda, std::move(gpu.backend), share, kGpuReserveBytes};
}

}  // namespace

absl::StatusOr<Compute> StartCompute(const ComputeOptions& options,
                                     const model::ModelConfig& config, DType stored,
                                     const std::vector<kernels::Coding>& codings,
                                     kernels::plan::PlanCache& plans) {
  if (options.device != Device::kCpu) {
    absl::StatusOr<Compute> gpu = StartGpu(options, config, stored, codings, plans);
    if (gpu.ok()) return gpu;
    if (options.device) return Annotate(gpu.status(), "device is cuda");
    options.on_fallback(gpu.status());
  }
  return StartCpu(options, config, codings, plans);
}

}  // namespace sardine::engine
