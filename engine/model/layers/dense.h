#pragma once

#include <memory>

#include "engine/model/layers/feed_forward.h"

namespace sardine::model {

// An MLP: down(activation(gate(x)) * up(x)), or with no gate down(activation(up(x))).
struct DenseConfig {
  int intermediate = 0;
  kernels::Activation activation = kernels::Activation::kSilu;
  bool gated = true;
  bool bias = false;
};

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden);

}  // namespace sardine::model
