#pragma once

#include "kernels/cuda/device_group.h"
#include "kernels/cuda/row_views.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

// Records the products of one step that have a matrix for each expert or head.
class StepExperts {
 public:
  StepExperts(DeviceGroup& group, StepRunner& step, DType operands, int multiprocessors)
      : group_(group), step_(step), operands_(operands), multiprocessors_(multiprocessors) {}

  // As Backend's.
  void LinearByHead(Rows in, const HeadMatrices& matrices, int passed, const HeadRows& work,
                    Rows out);
  void MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work, Rows out);

 private:
  DeviceRows Operands(Rows rows) const { return ViewAs(operands_, rows); }

  DeviceGroup& group_;
  StepRunner& step_;
  const DType operands_;
  const int multiprocessors_;
};

}  // namespace sardine::kernels::gpu
