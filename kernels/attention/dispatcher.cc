#include "kernels/attention/dispatcher.h"

#include <bit>
#include <mutex>

#include "base/status.h"
#include "kernels/attention/gpu_trial.h"
#include "kernels/attention/kernel_choice.h"
#include "kernels/cpu/cpu_attention.h"
#include "kernels/reference/reference_attention.h"

namespace sardine::kernels::attention {
namespace {

// A call, up to where a kernel would start.
struct Prepared {
  plan::Problem problem;
  std::vector<KernelVerdict> verdicts;
  const Candidate* kernel = nullptr;       // Null if all refuse.
  std::shared_ptr<const plan::Plan> plan;  // The CPU's, if the kernel has none of its own.
  plan::TaskGrid grid;
};

absl::Status CheckResult(const char* name, const MutableTensor& tensor, DType dtype,
                         const plan::Shape& shape) {
  RETURN_IF_ERROR(plan::CheckType(name, tensor.dtype, std::array{dtype}));
  if (tensor.shape == shape) {
    return plan::CheckTensor(
        name, {tensor.dtype, tensor.shape, tensor.data, tensor.device, tensor.strides});
  }
  return Invalid(name, " has the shape ", plan::ShapeText(tensor.shape), ", and must be ",
                 plan::ShapeText(shape));
}

absl::Status CheckApart(const char* name, const MutableTensor& result, const AttentionInputs& in) {
  const auto begin = reinterpret_cast<uintptr_t>(result.data.data());
  for (const Tensor* input : {&in.q, &in.k, &in.v, &in.additional_k, &in.additional_v, &in.bias}) {
    const auto other = reinterpret_cast<uintptr_t>(input->data.data());
    if (std::max(begin, other) < std::min(begin + result.data.size(), other + input->data.size())) {
      return Invalid(name, " overlaps an input");
    }
  }
  return absl::OkStatus();
}

// In multiply-adds, where what is done to a cell besides its two products counts as more of them.
double WorkOf(const Prepared& call) {
  const plan::Problem& problem = call.problem;
  const double size = RoundUp(problem.head_dim, 16) + RoundUp(problem.value_dim, 16);
  double cells = 0;
  if (!call.kernel->variant) {
    const std::optional<TileLists>& lists = problem.inputs->mask.tiles;
    for (int32_t b = 0; b < problem.placement.count(); ++b) {
      cells += problem.placement.sequences[b].queries * (problem.KeysOf(b) + 1.0);
    }
    return cells * problem.heads * 64 * (size + 64 + (lists ? lists->shape[3] : 0));
  }
  // Fetching a key tile costs a task about as much as 24 more rows, and so does starting.
  for (const plan::QueryTile& tile : call.plan->tiles) {
    const double key_tiles = static_cast<double>(tile.cost) / tile.queries.size();
    cells += (tile.queries.size() * call.grid.group + 24) * (key_tiles + 1) * problem.key.tile.keys;
  }
  // A neighborhood's keys are out of order, so its draws and biases are found one by one.
  const double one_by_one = problem.is_neighborhood() ? 6 : 1;
  const double rest = (call.kernel->variant == plan::Variant::kPlain ? 32 : 128) +
                      (problem.terms.dropout.threshold > 0 ? 192 * one_by_one : 0) +
                      (problem.inputs->bias.absent() ? 0 : 64 * one_by_one);
  return cells * call.grid.copies * call.grid.lanes * (size + rest);
}

void CountTiles(const Prepared& call, Explanation& out) {
  const plan::PlanKey& key = call.problem.key;
  const plan::Plan& plan = *call.plan;
  const bool is_band = key.pattern.empty();
  for (const plan::QueryTile& tile : plan.tiles) {
    const int32_t queries = tile.queries.size();
    const int32_t keys = key.key_lengths[tile.sequence];
    for (int32_t query = tile.queries.begin; is_band && query < tile.queries.end; ++query) {
      out.visible_cells += key.mask.Visible(key.OffsetOf(tile.sequence) + query, keys).size();
    }
    for (const plan::KeyRun& run : plan.RunsOf(tile)) {
      (run.full ? out.full_tiles : out.partial_tiles) += run.tiles.size();
      // A tile is cut short at its sequence's end, and a box is not.
      const int32_t end = run.tiles.end * key.tile.keys;
      const int64_t cells =
          int64_t{queries} *
          ((plan.key_order.empty() ? std::min(end, keys) : end) - run.tiles.begin * key.tile.keys);
      out.tile_cells += cells;
      if (!is_band && run.full) out.visible_cells += cells;
      for (int32_t at = run.tiles.begin; !is_band && !run.full && at < run.tiles.end; ++at) {
        for (const uint64_t row :
             std::span(plan.cells).subspan(run.CellsOf(at, queries) + 1, queries)) {
          out.visible_cells += std::popcount(row);
        }
      }
    }
  }
  for (int64_t* count :
       {&out.full_tiles, &out.partial_tiles, &out.visible_cells, &out.tile_cells}) {
    *count *= call.grid.copies;
  }
}

int64_t Product(int64_t a, int64_t b, int64_t c) {
  int64_t product = 0;
  return __builtin_mul_overflow(a * b, c, &product) ? INT64_MAX : product;
}

class Dispatcher final : public Attention {
 public:
  explicit Dispatcher(const DispatcherOptions& options)
      : limits_(options.limits),
        plans_(options.plans),
        cpu_(cpu::SupportedKernelSets().at(options.kernel_set), options.threads,
             options.run_on_threads) {
    if (options.device == Device::kCuda) circumstances_.no_cpu = "the device setting is cuda";
  }

  absl::Status OpenGpu(const DispatcherOptions& options) {
    const absl::Status status = [&] {
      if (options.device == Device::kCpu) return absl::NotFoundError("the device setting is cpu");
      if (!options.open_gpu) return absl::NotFoundError("there is no GPU");
      ASSIGN_OR_RETURN(gpu_, options.open_gpu());
      return TryGpu(*gpu_);
    }();
    circumstances_.gpu = status.ok() ? gpu_->architecture() : 0;
    circumstances_.no_gpu = std::string(status.message());
    return status;
  }

  absl::StatusOr<AttentionResult> Attend(const AttentionInputs& inputs,
                                         const Proceed& proceed) override {
    ASSIGN_OR_RETURN(plan::Problem problem, plan::MakeProblem(inputs, plan::Check::kAll));
    ASSIGN_OR_RETURN(const Prepared call, PrepareToRun(std::move(problem), circumstances_));
    AttentionResult result;
    ASSIGN_OR_RETURN(result.output,
                     plan::Zeros("output", call.problem.output_dtype, call.problem.OutputShape()));
    ASSIGN_OR_RETURN(result.lse, plan::Zeros("lse", DType::kF32, call.problem.LseShape()));
    RETURN_IF_ERROR(Run(call, result.output.MutableView(), result.lse.MutableView(), proceed));
    return result;
  }

  absl::Status AttendInto(const AttentionInputs& inputs, const MutableTensor& output,
                          const MutableTensor& lse, const Proceed& proceed) override {
    ASSIGN_OR_RETURN(plan::Problem problem, plan::MakeProblem(inputs, plan::Check::kAll));
    RETURN_IF_ERROR(CheckResult("output", output, problem.output_dtype, problem.OutputShape()));
    if (!lse.absent()) RETURN_IF_ERROR(CheckResult("lse", lse, DType::kF32, problem.LseShape()));
    RETURN_IF_ERROR(CheckApart("output", output, inputs));
    RETURN_IF_ERROR(CheckApart("lse", lse, inputs));
    CallConditions conditions = circumstances_;
    conditions.results_on_gpu = output.device == Device::kCuda || lse.device == Device::kCuda;
    ASSIGN_OR_RETURN(const Prepared call, PrepareToRun(std::move(problem), conditions));
    return Run(call, output, lse, proceed);
  }

  absl::StatusOr<Explanation> Explain(const AttentionInputs& inputs,
                                      std::optional<int> gpu) override {
    if (gpu && *gpu < 1) return Invalid("gpu must be an architecture such as 80, not ", *gpu);
    ASSIGN_OR_RETURN(plan::Problem problem, plan::MakeProblem(inputs, plan::Check::kShapesAndMask));
    CallConditions conditions = circumstances_;
    conditions.gpu = gpu.value_or(conditions.gpu);
    ASSIGN_OR_RETURN(Prepared call, Choose(std::move(problem), conditions));
    RETURN_IF_ERROR(AddPlan(call));
    Explanation out = {.candidates = call.verdicts,
                       .tile_queries = call.problem.key.tile.queries,
                       .tile_keys = call.problem.key.tile.keys,
                       .plan_bytes = call.plan->Bytes()};
    if (call.kernel != nullptr) {
      out.kernel = call.kernel->name;
      out.over_limit = std::string(CheckLimits(call).message());
      out.architecture = call.kernel->device == Device::kCuda ? Cat("sm_", conditions.gpu)
                         : call.kernel->variant               ? Cat(cpu_.architecture())
                                                              : "scalar";
    }
    CountTiles(call, out);
    const plan::Placement& placement = call.problem.placement;
    const plan::MaskPattern& pattern = call.problem.key.pattern;
    out.padded_cells =
        Product(placement.longest_keys + pattern.additional_keys, placement.longest_queries,
                int64_t{placement.count()} * pattern.heads);
    out.dense_cells = Product(placement.key_rows + placement.count() * pattern.additional_keys,
                              placement.query_rows, pattern.heads);
    return out;
  }

  PlanCacheStats CacheStats() const override { return plans_->Stats(); }
  void ClearCache() override { plans_->Clear(); }

 private:
  static absl::StatusOr<Prepared> Choose(plan::Problem problem, const CallConditions& conditions) {
    Prepared call = {std::move(problem)};
    ASSIGN_OR_RETURN(call.verdicts, Judge(call.problem, conditions));
    for (size_t i = 0; i < kCandidates.size() && call.kernel == nullptr; ++i) {
      if (call.verdicts[i].refusal.empty()) call.kernel = &kCandidates[i];
    }
    return call;
  }

  absl::Status AddPlan(Prepared& call) {
    plan::PlanKey& key = call.problem.key;
    key.device = call.kernel == nullptr ? Device::kCpu : call.kernel->device;
    const plan::Tiling tiling =
        key.device == Device::kCuda
            ? gpu::GpuTiling(call.problem, call.kernel->variant.value_or(plan::Variant::kGeneral))
            : cpu_.TilingOf(call.problem);
    key.tile = tiling.tile;
    ASSIGN_OR_RETURN(call.plan, plans_->Get(key, limits_.plan));
    call.grid = plan::GridOf(call.problem, *call.plan, tiling.group);
    return absl::OkStatus();
  }

  absl::StatusOr<Prepared> PrepareToRun(plan::Problem problem, const CallConditions& conditions) {
    ASSIGN_OR_RETURN(Prepared call, Choose(std::move(problem), conditions));
    if (call.kernel == nullptr) return NoKernelError(*call.problem.inputs, call.verdicts);
    if (call.kernel->variant) RETURN_IF_ERROR(AddPlan(call));
    RETURN_IF_ERROR(CheckLimits(call));
    return call;
  }

  absl::Status CheckLimits(const Prepared& call) const {
    const plan::Problem& problem = call.problem;
    if (const double work = WorkOf(call); work > static_cast<double>(limits_.work)) {
      return Exhausted("the call is the work of ", work, " multiply-adds, and the limit is ",
                       static_cast<double>(limits_.work),
                       "; send fewer sequences or heads at once");
    }
    RETURN_IF_ERROR(plan::CheckSize("output", problem.output_dtype, problem.OutputShape(),
                                    limits_.result_bytes));
    RETURN_IF_ERROR(plan::CheckSize("lse", DType::kF32, problem.LseShape(), limits_.result_bytes));
    if (call.kernel->device == Device::kCpu) return absl::OkStatus();
    return gpu::CheckGpuLimits(problem, *call.plan, call.grid, limits_.device_bytes);
  }

  absl::Status Run(const Prepared& call, const MutableTensor& output, const MutableTensor& lse,
                   const Proceed& proceed) {
    const std::optional<plan::Variant> variant = call.kernel->variant;
    if (!variant) return reference::ReferenceAttention(call.problem, output, lse, proceed);
    const plan::Job job = {call.problem, *call.plan, call.grid, *variant, output, lse, proceed};
    const std::scoped_lock lock(mutex_);
    return call.kernel->device == Device::kCuda ? gpu_->Run(job) : cpu_.Run(job);
  }

  const plan::AttentionLimits limits_;
  const std::shared_ptr<plan::PlanCache> plans_;
  CallConditions circumstances_;
  std::mutex mutex_;  // For running the two below.
  cpu::CpuAttention cpu_;
  std::unique_ptr<gpu::GpuAttention> gpu_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Attention>> MakeDispatcher(const DispatcherOptions& options) {
  auto dispatcher = std::make_unique<Dispatcher>(options);
  const absl::Status gpu = dispatcher->OpenGpu(options);
  if (options.device == Device::kCuda && !gpu.ok()) return Annotate(gpu, "device is cuda");
  return dispatcher;
}

}  // namespace sardine::kernels::attention
