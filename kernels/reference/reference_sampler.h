#pragma once

#include <span>

#include "kernels/sampling.h"

namespace sardine::kernels::reference {

// The steps of sampling.h, done by sorting the whole vocabulary.
SampledToken ReferenceSample(std::span<const float> logits, const SamplingRequest& request);

}  // namespace sardine::kernels::reference
