// Per-layer embeddings, as in the small Gemma 4 models: each token gives every layer an input of
// its own, which the residual gates at the layer's end.
#pragma once

#include <string>

#include "engine/model/layers/activations.h"
#include "engine/model/layers/gathered.h"

namespace sardine::model {

struct LayerInputConfig {
  int width = 0;  // 0 for none.
  int layer = 0;
  kernels::Activation activation = kernels::Activation::kGeluTanh;

  bool operator==(const LayerInputConfig&) const = default;
};

// Makes all layers' inputs, side by side.
class LayerInputs {
 public:
  bool empty() const { return !table_; }

  // `columns` are those of the result that this shard computes.
  absl::Status Load(const WeightLoader& loader, int vocabulary, int hidden, int width,
                    const Share& columns);
  // `embedded` has the rows' embeddings, with no scale. It overwrites `step.hidden`.
  void Run(const Step& step, kernels::Rows embedded, const Gathered& columns) const;

 private:
  int width_ = 0;
  kernels::Owned<kernels::Matrix> table_;
  kernels::Owned<kernels::Matrix> projection_;
  Norm norm_;
};

// One layer's use of its own. Its products are too small to be worth a gather.
class LayerInputGate {
 public:
  LayerInputGate(const LayerInputConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  bool empty() const { return config_.width == 0; }

  absl::Status Load(const WeightLoader& loader, const std::string& prefix);
  void Reserve(Activations& activations);
  // Adds `step.hidden` to the residual, and leaves there what is to be added next.
  void Run(const Step& step) const;

 private:
  LayerInputConfig config_;
  int hidden_;
  kernels::Owned<kernels::Matrix> to_gates_;
  kernels::Owned<kernels::Matrix> output_;
  Norm norm_;
  const kernels::Rows* gated_ = nullptr;
};

}  // namespace sardine::model
