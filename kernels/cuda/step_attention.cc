#include "kernels/cuda/step_attention.h"

#include <algorithm>
#include <numbers>

#include "base/status.h"
#include "kernels/cuda/hopper_attention.h"

namespace sardine::kernels::gpu {
namespace {

// Floats for the splits of decode rows: on an H100, 8,000 splits of 32 heads of 128.
constexpr int64_t kSlotFloatsPerMultiprocessor = 1 << 18;

}  // namespace

absl::Status StepAttention::AllocateScratch() {
  for (const auto& [to, floats] : {std::pair(&totals_, kTotalsPerMultiprocessor),
                                   std::pair(&slots_, kSlotFloatsPerMultiprocessor)}) {
    ASSIGN_OR_RETURN(std::byte * data,
                     scratch_.Allocate(floats * multiprocessors_ * sizeof(float)));
    *to = reinterpret_cast<float*>(data);
  }
  return absl::OkStatus();
}

void StepAttention::Begin(const Batch& batch, std::span<const AttentionSpec> specs) {
  std::vector<Varying<int32_t>> tables;
  tables.reserve(batch.tables.size());
  for (const PageTables& table : batch.tables) tables.push_back(step_.StageVarying(table.pages));
  const bool any_open = std::ranges::any_of(batch.open, [](uint8_t open) { return open != 0; });
  passes_.assign(specs.size(), {});
  for (size_t i = 0; i < specs.size(); ++i) {
    for (const bool open : {false, true}) {
      if (open && !(any_open && specs[i].opens)) continue;
      passes_[i].push_back(Prepare(batch, specs[i], open, tables));
    }
  }
}

StepAttention::Pass StepAttention::Prepare(const Batch& batch, const AttentionSpec& spec, bool open,
                                           std::span<const Varying<int32_t>> tables) {
  SARDINE_CHECK(spec.scale > 0 && spec.softcap >= 0);
  const int dim = KernelDim(spec.head_dim, spec.latent);
  const int group = HeadsPerBlock(spec.heads / spec.kv_heads, dim);
  const int64_t slots = kSlotFloatsPerMultiprocessor * multiprocessors_ / SlotSize(spec.heads, dim);
  AttentionSchedule schedule = ScheduleAttention(batch, spec, slots, open);
  const AttentionStep common = {{},
                                step_.StageVarying(schedule.decodes),
                                step_.StageVarying(schedule.spread),
                                step_.StageVarying(schedule.planned)};
  std::vector<AttentionStep> lists(tables.size(), common);
  for (size_t i = 0; i < tables.size(); ++i) lists[i].pages = tables[i];
  const bool capped = spec.softcap != 0;
  return {.args = {.group = group,
                   .scale = (capped ? spec.softcap : spec.scale) * std::numbers::log2e_v<float>,
                   .tanh_scale = capped ? spec.scale / spec.softcap : 0,
                   .mask = schedule.key.mask,
                   .step = step_.StageFixed(lists),
                   .decode_rows = schedule.decode_rows,
                   .totals = totals_,
                   .slots = slots_,
                   .slices = spec.heads / spec.kv_heads / group,
                   .bias_factor = 1 / spec.scale},
          .key = std::move(schedule.key),
          .decodes = !schedule.decodes.empty(),
          .spreads = !schedule.spread.empty()};
}

absl::StatusOr<DevicePlan> StepAttention::PlanOf(Pass& pass, bool hopper) {
  HeldPlan& held = pass.plans[hopper ? 1 : 0];
  if (held.plan != nullptr || pass.key.query_lengths.empty()) return held.copy;
  plan::PlanKey key = pass.key;
  if (hopper) key.tile.queries = kHopperPrefillRows / pass.args.group;
  held.plan = plans_.Get(key);
  ASSIGN_OR_RETURN(held.copy, device_plans_.Get(held.plan, context_, step_));
  return held.copy;
}

absl::Status StepAttention::Record(int attention, int table, const AttentionArgs& layer) {
  SARDINE_CHECK(layer.distance_bias.data == nullptr || layer.kv.Dim() <= kMaxBiasedDim);
  const bool hopper = context_.paths().hopper_attention && SuitsHopper(layer);
  const auto attend = hopper ? AttendOnHopper : Attend;
  for (Pass& pass : passes_[attention]) {
    AttentionArgs args = pass.args;
    args.queries = layer.queries;
    args.out = layer.out;
    args.kv = layer.kv;
    args.sinks = layer.sinks;
    args.distance_bias = layer.distance_bias;
    args.step.offset += table * int64_t{sizeof(AttentionStep)};
    ASSIGN_OR_RETURN(args.plan, PlanOf(pass, hopper));
    if (args.plan.size > 0) step_.Add(attend(args, multiprocessors_));
    args.plan = {};
    if (pass.decodes) step_.Add(attend(args, multiprocessors_));
    if (pass.spreads) step_.Add(FoldSpreadRows(args, multiprocessors_));
  }
  return absl::OkStatus();
}

void StepAttention::End(bool failed) {
  passes_.clear();
  if (failed) device_plans_.Forget();
}

}  // namespace sardine::kernels::gpu
