#pragma once

#include <memory>

#include "engine/model/layers/feed_forward.h"

namespace sardine::model {

// A mixture of experts: a router chooses some of many MLPs for each row.
struct ExpertsConfig {
  int count = 0;
  int intermediate = 0;
  kernels::Routing routing;
  bool routing_bias = false;
  kernels::Activation activation = kernels::Activation::kSilu;
  bool gated = true;
  int shared = 0;            // The intermediate size of an expert that takes every row, or 0.
  bool shared_gate = false;  // Whether its result is weighed by the sigmoid of one more score.
  int latent = 0;            // Unless it is 0, the routed experts work on a projection this wide.
  bool bias = false;         // Of the shared expert and of those projections.
};

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden);

}  // namespace sardine::model
