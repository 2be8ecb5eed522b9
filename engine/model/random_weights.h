#pragma once

#include "engine/model/decoder_weights.h"

namespace sardine {

// Made-up weights of a config's shape, for tests and benchmarks.
absl::StatusOr<DecoderWeights> RandomDecoderWeights(const DecoderConfig& config, DType dtype,
                                                    Backend& backend);

}  // namespace sardine
