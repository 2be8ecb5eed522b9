#pragma once

#include <vector>

#include "kernels/cuda/device_weights.h"
#include "kernels/cuda/low_rank.h"
#include "kernels/cuda/step_runner.h"

namespace sardine::kernels::gpu {

struct DeviceAdapter : Adapter {
  struct Site {
    int inputs = 0;
    int rows = 0;
    int bands = 0;  // Of ranks, as in LowRankTerm. It is 0 if there are no terms.
  };

  const std::byte* data = nullptr;
  std::vector<Site> sites;
  int most_bands = 0;
};

// Rounds the terms to `dtype`, and puts them in the layout of low_rank.h.
absl::StatusOr<Owned<Adapter>> LoadDeviceAdapter(const AdapterSource& source, DType dtype,
                                                 Context& context, Transfer& transfer);

// The adapters of one step. A step with none stages and launches nothing for them.
class StepAdapters {
 public:
  void Begin(const Batch& batch, StepRunner& step);

  // Launches what the step's adapters add to a matrix, if any of them has a term for it. The first
  // `taken` bytes of the scratch are left alone.
  Addends Record(const DeviceMatrix& matrix, const DeviceRows& in, int rows, int64_t taken,
                 int multiprocessors, StepRunner& step) const;

 private:
  bool HaveTermsFor(const DeviceMatrix& matrix) const;

  std::vector<const DeviceAdapter*> adapters_;  // Each once.
  int rows_ = 0;
  int bands_ = 0;
  Fixed<int32_t> places_;
  Fixed<AdapterStep> lists_;
};

}  // namespace sardine::kernels::gpu
