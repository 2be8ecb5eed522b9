// The attention library on a GPU. This header needs no CUDA: a build without the toolkit has it
// too, and says so when it is opened.
#pragma once

#include <memory>

#include "base/status.h"
#include "kernels/batch.h"
#include "kernels/cuda/attention_shapes.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::gpu {

class GpuAttention {
 public:
  virtual ~GpuAttention() = default;

  // 10 * major + minor.
  virtual int architecture() const = 0;

  // For a job that has passed CheckGpuLimits. One caller at a time.
  virtual absl::Status Run(const plan::Job& job) = 0;
};

inline plan::Tiling GpuTiling(const plan::Problem& problem, plan::Variant variant) {
  const int size = std::max(problem.head_dim, problem.value_dim);
  const int rows = variant == plan::Variant::kPlain ? PrefillRowsOf(size) : kGeneralRows;
  return plan::TilingOf(problem, rows, KeyTileOf(size));
}

// Of a sequence's staged keys, in whole pages.
inline int64_t GpuKeySlots(const plan::Problem& problem, const plan::Plan& plan, int32_t sequence) {
  if (problem.placement.sequences[sequence].queries == 0) return 0;
  return RoundUp(std::max<int64_t>(problem.KeysOf(sequence), std::ssize(plan.key_order)),
                 kPageTokens);
}

// `max_bytes` is for the staged copies of the operands and the output.
inline absl::Status CheckGpuLimits(const plan::Problem& problem, const plan::Plan& plan,
                                   const plan::TaskGrid& grid, int64_t max_bytes) {
  int64_t slots = 0;
  for (int32_t b = 0; b < problem.placement.count(); ++b) slots += GpuKeySlots(problem, plan, b);
  if (std::max(slots, grid.size()) > plan::kMaxLength) {
    return Exhausted("a GPU takes at most ", plan::kMaxLength,
                     " keys, and as many tasks, in a call");
  }
  const int64_t heads =
      2 * (slots * problem.kv_heads + int64_t{problem.placement.query_rows} * problem.heads);
  const int64_t bytes =
      heads * KernelDim(std::max(problem.head_dim, problem.value_dim)) * sizeof(uint16_t);
  if (bytes <= max_bytes) return absl::OkStatus();
  return Exhausted("the GPU would stage ", bytes, " bytes, and the limit is ", max_bytes);
}

// Opens the first visible device. The error is NotFound if there is none, or no driver, or no CUDA
// in this build.
absl::StatusOr<std::unique_ptr<GpuAttention>> OpenGpuAttention();

}  // namespace sardine::kernels::gpu
