#pragma once

#include <string>

#include "engine/model/layers/activations.h"
#include "engine/model/layers/weight_loader.h"

namespace sardine::model {

// The half of a layer that takes each row on its own.
class FeedForward {
 public:
  virtual ~FeedForward() = default;

  // `prefix` starts the names of the layer's tensors.
  virtual absl::Status Load(const WeightLoader& loader, const std::string& prefix) = 0;
  // It needs no weights. `activations` must outlive it.
  virtual void Reserve(Activations& activations) = 0;
  virtual void Run(const Step& step) const = 0;
};

}  // namespace sardine::model
