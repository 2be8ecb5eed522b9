#pragma once

#include <memory>

#include "engine/model/layers/mixer.h"

namespace sardine::model {

// LFM2's mixer: one projection gives B, C and x, and the result is out(C * convolution(B * x)).
struct ShortConvolutionConfig {
  int taps = 3;
  bool bias = false;  // Of all three.

  bool operator==(const ShortConvolutionConfig&) const = default;
};

std::unique_ptr<Mixer> MakeMixer(const ShortConvolutionConfig& config, int hidden,
                                 kernels::GroupPlace place);

}  // namespace sardine::model
