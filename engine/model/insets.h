// What a model does for sequences that have an adapter or pictures.
#pragma once

#include <span>
#include <vector>

#include "engine/model/config.h"
#include "engine/model/layers/activations.h"
#include "kernels/batch.h"

namespace sardine::model {

// Whether any of its sequences has either.
bool IsConditioned(const kernels::Batch& batch);

// Fills in what a backend needs to know of them.
void ApplyConditionings(const ModelConfig& config, kernels::Batch& batch);

// The vectors that a step's insets have for its rows.
class InsetRows {
 public:
  void Reserve(Activations& activations, int depth, int hidden);

  // Before each step.
  void Upload(const kernels::Batch& batch, kernels::Backend& backend);
  void Clear() { runs_.clear(); }
  // `rows` rise.
  bool HasAnyOf(std::span<const int32_t> rows) const;

  // Puts their embeddings into their rows of `out`, which is f32.
  void Place(kernels::Backend& backend, float scale, kernels::Rows out) const;
  // Adds what they have for the result of that layer, if anything, to the residual.
  void AddAfter(int layer, const Step& step, float scale) const;

 private:
  void Apply(kernels::Backend& backend, int depth, const kernels::GateArgs& args,
             kernels::Rows out) const;

  std::vector<const kernels::Rows*> vectors_;  // By depth, each like the residual.
  std::vector<kernels::Range> runs_;           // Of the step's rows.
  std::vector<float> staged_;
};

}  // namespace sardine::model
