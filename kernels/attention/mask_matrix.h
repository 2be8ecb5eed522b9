// The exports of sardine/export.h, within limits.
#pragma once

#include "kernels/plan/limits.h"
#include "sardine/export.h"

namespace sardine::kernels::attention {

struct MaskMatrix {
  const AttentionInputs& inputs;
  // If set, the inputs are its packed form, and the matrix is for the padded one.
  const Pack* pack = nullptr;
  plan::AttentionLimits limits;
};

absl::StatusOr<HostTensor> ExportDense(const MaskMatrix& matrix, DType dtype);
absl::StatusOr<TileLists> ExportTiles(const MaskMatrix& matrix, plan::TileShape tile);

}  // namespace sardine::kernels::attention
