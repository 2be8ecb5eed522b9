#pragma once

#include <memory>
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
  std::shared_ptr<const RouteLists> lists;  // Shared with other experts where they are long enough.
};

// Loads matrices and experts in the layout that the products take.
class DeviceWeights {
 public:
  DeviceWeights(Context& context, Transfer& transfer, DType dtype)
      : context_(context), transfer_(transfer), dtype_(dtype) {}

  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source);
  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source);

 private:
  absl::StatusOr<std::shared_ptr<const RouteLists>> ListsOf(int64_t size);
  // Matrices of one shape, end to end and without their biases.
  absl::StatusOr<DeviceRows> LoadPlain(std::span<const MatrixSource> sources, Lease& memory);
  absl::StatusOr<DeviceRows> LoadQuantized(std::span<const MatrixSource> sources, Lease& memory);
  absl::StatusOr<MatmulArgs> Load(std::span<const MatrixSource> sources, Lease& memory);

  Context& context_;
  Transfer& transfer_;
  const DType dtype_;
  std::weak_ptr<const RouteLists> longest_lists_;
};

}  // namespace sardine::kernels::gpu
