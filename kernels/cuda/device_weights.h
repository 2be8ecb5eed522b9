#pragma once

#include <memory>
#include <span>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/transfer.h"
#include "kernels/pieces.h"

namespace sardine::kernels::gpu {

// The products' arguments here lack their activations.

struct DeviceMatrix : Matrix {
  int rows = 0;  // Of its source.
  std::vector<MatmulArgs> pieces;
};

struct DeviceExperts : Experts {
  std::vector<MatmulArgs> gate_up;  // The pieces of each run of experts that are in one form.
  std::vector<MatmulArgs> down;
  std::shared_ptr<const RouteLists> lists;  // Shared with other experts where they are long enough.
  std::vector<Range> shares;                // As in its source.
};

struct DeviceHeads : HeadMatrices {
  std::vector<MatmulArgs> products;  // These two are as above.
  std::shared_ptr<const RouteLists> lists;
};

// Loads matrices and experts in the layout that the products take.
class DeviceWeights {
 public:
  DeviceWeights(Context& context, Transfer& transfer, DType dtype)
      : context_(context), transfer_(transfer), dtype_(dtype) {}

  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source);
  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source);
  absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                 int max_rows);

 private:
  absl::StatusOr<std::shared_ptr<const RouteLists>> ListsOf(int64_t size);
  // These five take pieces of one shape and form, and put them end to end.
  absl::StatusOr<DeviceRows> LoadPlain(std::span<const Piece> pieces, Lease& memory);
  absl::StatusOr<DeviceRows> LoadCoded(std::span<const Piece> pieces, const BandShape& shape,
                                       Lease& memory);
  absl::StatusOr<const int32_t*> LoadOrders(std::span<const Piece> pieces, Lease& memory);
  absl::StatusOr<const float*> LoadBiases(std::span<const Piece> pieces, Lease& memory);
  absl::StatusOr<MatmulArgs> LoadPieces(std::span<const Piece> pieces, Lease& memory);

  // The products have one segment each.
  absl::StatusOr<std::vector<MatmulArgs>> Load(std::span<const MatrixSource> sources,
                                               Lease& memory);

  Context& context_;
  Transfer& transfer_;
  const DType dtype_;
  std::weak_ptr<const RouteLists> longest_lists_;
};

}  // namespace sardine::kernels::gpu
