#pragma once

#include "kernels/backend.h"

namespace sardine::model {

// Where a layer's norms are.
enum class NormPlace {
  kBefore,  // Before the mixer and before the feed-forward.
  kAround,  // After each too, before its result joins the residual, as in Gemma.
  kAfter,   // On the residual, once a result has joined it, as in BERT.
};

struct NormConfig {
  float epsilon = 0;
  NormPlace place = NormPlace::kBefore;
  bool centered = false;  // A layer norm, not an RMS norm.
  bool bias = false;
  bool adds_one = false;  // Whether the stored weights are the differences from 1.
};

// A kernels::Norm that owns its weights.
struct Norm {
  kernels::Owned<kernels::Rows> weight;
  kernels::Owned<kernels::Rows> bias;
  float epsilon = 0;
  bool centered = false;
  bool into_residual = false;

  bool empty() const { return !weight; }

  // As Backend::AddNorm.
  void Run(kernels::Backend& backend, kernels::Rows residual, kernels::Rows delta,
           kernels::Rows out) const {
    backend.AddNorm(residual, delta, {*weight, *bias, epsilon, centered, into_residual}, out);
  }
};

}  // namespace sardine::model
