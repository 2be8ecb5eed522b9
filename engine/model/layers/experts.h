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
  float cap = 1;  // For an activation that has one.
  bool gated = true;
  bool routed_bias = false;  // Of the router and the routed experts, which must be in stacks.
  int shared = 0;            // The intermediate size of an expert that takes every row, or 0.
  bool shared_gate = false;  // Whether its result is weighed by the sigmoid of one more score.
  int latent = 0;            // Unless it is 0, the routed experts work on a projection this wide.
  bool bias = false;         // Of the shared expert and of those projections.
  // As in Gemma 4: the shared expert is the layer's MLP. The router and the routed experts each
  // read the residual through a norm, each routed expert has a scale, and both results have a norm.
  bool beside_mlp = false;

  bool operator==(const ExpertsConfig&) const = default;
};

std::unique_ptr<FeedForward> MakeFeedForward(const ExpertsConfig& config, int hidden,
                                             kernels::GroupPlace place);

}  // namespace sardine::model
