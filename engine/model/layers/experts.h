#pragma once

#include <memory>

#include "engine/model/layers/feed_forward.h"

namespace sardine::model {

// A mixture of experts: a router chooses some of many gated MLPs for each row.
struct ExpertsConfig {
  int count = 0;
  int chosen = 0;
  int intermediate = 0;
  bool renormalize = false;  // Whether the weights of the chosen ones are scaled to sum to 1.
  kernels::Activation activation = kernels::Activation::kSilu;
};

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden);

}  // namespace sardine::model
