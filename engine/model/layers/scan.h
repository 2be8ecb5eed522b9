#pragma once

#include <memory>

#include "engine/model/layers/convolution.h"

namespace sardine::model {

// Gated DeltaNet and Mamba-2: a projection, a convolution, a scan, a gate with a norm, and another
// projection. Gated DeltaNet norms each head before the gate, with weights that all heads share.
// Mamba-2 norms after it, over the heads that share a key.
struct ScanConfig {
  kernels::ScanShape shape;
  ConvolutionConfig convolution;
  bool bias = false;  // Of the projections.

  bool operator==(const ScanConfig&) const = default;
};

std::unique_ptr<Mixer> MakeMixer(const ScanConfig& config, int hidden, kernels::GroupPlace place);

}  // namespace sardine::model
