#pragma once

#include <span>

#include "kernels/sampling.h"

namespace sardine {

// The steps of sampling.h, done by sorting the whole vocabulary.
Sampled ReferenceSample(std::span<const float> logits, const Draw& draw);

}  // namespace sardine
