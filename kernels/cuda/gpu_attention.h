// The attention library on a GPU. This header needs no CUDA: a build without the toolkit has it
// too, and says so when it is opened.
#pragma once

#include <memory>

#include "kernels/attention/job.h"
#include "kernels/cuda/attention_shapes.h"

namespace sardine {

class GpuAttention {
 public:
  virtual ~GpuAttention() = default;

  // 10 * major + minor.
  virtual int architecture() const = 0;

  // Fails if its copies of the operands would take more than `max_bytes`. One caller at a time.
  virtual absl::Status Run(const Job& job, int64_t max_bytes) = 0;
};

inline Tiling GpuTiling(const Problem& problem, Variant variant) {
  const int size = std::max(problem.head_dim, problem.value_dim);
  const int rows = variant == Variant::kPlain ? gpu::PrefillRowsOf(size) : gpu::kGeneralRows;
  return TilingOf(problem, rows, gpu::KeyTileOf(size));
}

// Opens the first visible device. The error is NotFound if there is none, or no driver, or no CUDA
// in this build.
absl::StatusOr<std::unique_ptr<GpuAttention>> OpenGpuAttention();

}  // namespace sardine
