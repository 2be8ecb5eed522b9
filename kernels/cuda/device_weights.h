#pragma once

#include <deque>
#include <span>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/transfer.h"

namespace sardine::kernels::gpu {

// The products' arguments here lack their activations.

struct DeviceMatrix : Matrix {
  MatmulArgs args;
};

struct DeviceExperts : Experts {
  MatmulArgs gate_up;
  MatmulArgs down;
};

// Loads matrices and experts in the layout that the products take, and keeps them.
class DeviceWeights {
 public:
  DeviceWeights(Context& context, Transfer& transfer, DType dtype)
      : context_(context), transfer_(transfer), dtype_(dtype) {}

  absl::StatusOr<const Matrix*> LoadMatrix(const MatrixSource& source);
  absl::StatusOr<const Experts*> LoadExperts(const ExpertsSource& source);

  // Large enough for any of the experts, which all share them.
  const RouteLists& route_lists() const { return route_lists_; }

 private:
  absl::StatusOr<DeviceRows> Allocate(int64_t count, int64_t width, DType dtype);
  // Matrices of one shape, end to end and without their biases.
  absl::StatusOr<DeviceRows> LoadPlain(std::span<const MatrixSource> sources);
  absl::StatusOr<DeviceRows> LoadQuantized(std::span<const MatrixSource> sources);
  absl::StatusOr<MatmulArgs> Load(std::span<const MatrixSource> sources);

  Context& context_;
  Transfer& transfer_;
  const DType dtype_;
  std::deque<DeviceMatrix> matrices_;
  std::deque<DeviceExperts> experts_;
  RouteLists route_lists_;
};

}  // namespace sardine::kernels::gpu
