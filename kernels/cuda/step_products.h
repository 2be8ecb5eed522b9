#pragma once

#include "kernels/cuda/device_adapters.h"
#include "kernels/cuda/row_views.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

// Records the products of one step, with what its adapters add.
class StepProducts {
 public:
  StepProducts(StepRunner& step, DType operands, int multiprocessors)
      : step_(step), operands_(operands), multiprocessors_(multiprocessors) {}

  void Begin(const Batch& batch) { adapters_.Begin(batch, step_); }

  // As Backend's.
  void Linear(Rows in, const Matrix& matrix, Rows out);

 private:
  DeviceRows Operands(Rows rows) const { return ViewAs(operands_, rows); }

  StepRunner& step_;
  const DType operands_;
  const int multiprocessors_;
  StepAdapters adapters_;
};

}  // namespace sardine::kernels::gpu
