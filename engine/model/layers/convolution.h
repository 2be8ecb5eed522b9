#pragma once

#include <string>
#include <utility>

#include "engine/model/layers/mixer.h"
#include "engine/model/layers/state_layout.h"

namespace sardine::model {

struct ConvolutionConfig {
  int taps = 4;
  bool bias = false;
  bool silu = true;

  bool operator==(const ConvolutionConfig&) const = default;
};

// The causal convolution of each channel by itself, with which every recurrent mixer starts.
class Convolution {
 public:
  Convolution(const ConvolutionConfig& config, Share channels)
      : config_(config), channels_(std::move(channels)) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix);
  void Reserve(const LayerMemory& memory);
  // Projects the step's hidden rows, and convolves them. `out` is f32.
  void Run(const Step& step, const kernels::Matrix& projection, kernels::Rows out) const;

 private:
  ConvolutionConfig config_;
  Share channels_;
  kernels::Owned<kernels::Rows> weights_;
  kernels::Owned<kernels::Rows> bias_;
  const kernels::Rows* inputs_ = nullptr;
  const StateLayout* state_ = nullptr;
  StateLayout::Place place_;
};

}  // namespace sardine::model
