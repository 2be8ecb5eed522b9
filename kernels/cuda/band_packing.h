// Puts coded weights in the layout of quantized_blocks.h, on the host.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/quantized_blocks.h"

namespace sardine::kernels::gpu {

// `to` has room for those bands, and starts as zeros. If `gated`, each gate's row is followed by
// its up row. It takes several threads.
absl::Status PackBands(const CodedSource& source, const BandShape& shape, int outputs, bool gated,
                       Range bands, std::span<std::byte> to);

}  // namespace sardine::kernels::gpu
