// A mask as a matrix, for other libraries. Rows and columns are those of the tensors as stored.
// The second dimension is 1, unless the mask differs among heads.
#pragma once

#include "absl/status/statusor.h"
#include "sardine/attention.h"
#include "sardine/pack.h"

namespace sardine {

// A bool is true where visible. f32, f16 and bf16 are additive: 0 where visible, and else -inf.

// [pack rows, heads, width, width]. Padding sees nothing, and is seen by nothing.
absl::StatusOr<HostTensor> ExportDense(const Pack& pack, const Mask& mask, DType dtype);
// [1, heads, q's rows, k's rows and then additional_k's]. Only the mask needs data.
absl::StatusOr<HostTensor> ExportDense(const AttentionInputs& inputs, DType dtype);

// The same matrices, as create_block_mask lists them. No dense one is made on the way.
absl::StatusOr<TileLists> ExportTiles(const Pack& pack, const Mask& mask,
                                      int32_t tile_queries = 128, int32_t tile_keys = 128);
absl::StatusOr<TileLists> ExportTiles(const AttentionInputs& inputs, int32_t tile_queries = 128,
                                      int32_t tile_keys = 128);

}  // namespace sardine
