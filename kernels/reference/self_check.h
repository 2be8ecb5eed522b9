#pragma once

#include <vector>

#include "kernels/backend.h"

namespace sardine::kernels::reference {

// Odd by default, so that the kernels' tails run as well as their bodies.
struct SelfCheckSizes {
  std::vector<int> rows = {11};  // Of products, the most first.
  int inputs = 37;
  int queries = 4;  // Of a prefill.
  int group = 2;    // Query heads to a KV head.
  int head_dim = 72;
  int latent = 0;
  std::vector<DType> kv_types = {DType::kF32, DType::kF16, DType::kBf16, DType::kScaled16,
                                 DType::kInt8};
  std::vector<Coding> codings;   // Those of the model's weights.
  std::vector<ScanShape> scans;  // A small case for each kind of recurrent layer that it has.
  bool fp8_products = false;     // Whether the backend has that arithmetic in use.
};

// Holds a backend to the reference on a small case of each operation, and holds a row computed
// alone to the bits of the same row in a batch. It runs at start-up because we cannot test on every
// processor. The error names the operation. The backend keeps what the check allocates, so give it
// one to throw away.
absl::Status SelfCheck(Backend& backend, const SelfCheckSizes& sizes = {});

}  // namespace sardine::kernels::reference
