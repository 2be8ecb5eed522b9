#pragma once

#include "kernels/backend.h"

namespace sardine::model {

// Where a layer's norms are.
enum class NormPlace {
  kBefore,     // Before the mixer and before the feed-forward.
  kAround,     // After each too, before its result joins the residual, as in Gemma.
  kAfter,      // On the residual, once a result has joined it, as in BERT.
  kOnResults,  // Only on each result, as in OLMo 2.
};

struct NormConfig {
  float epsilon = 0;
  NormPlace place = NormPlace::kBefore;
  bool centered = false;  // A layer norm, not an RMS norm.
  bool bias = false;
  bool adds_one = false;  // Whether the stored weights are the differences from 1.

  bool operator==(const NormConfig&) const = default;
};

// A kernels::Norm that owns its weights.
struct Norm {
  kernels::Owned<kernels::Rows> weight;
  kernels::Owned<kernels::Rows> bias;
  float epsilon = 0;
  bool centered = false;
  bool into_residual = false;

  bool empty() const { return !weight; }

  // As Backend::AddNorm. An empty norm only adds and copies.
  void Run(kernels::Backend& backend, kernels::Rows residual, kernels::Rows delta,
           kernels::Rows out) const {
    if (!empty()) {
      return backend.AddNorm(residual, delta, {*weight, *bias, epsilon, centered, into_residual},
                             out);
    }
    if (!delta.empty()) backend.Gate(delta, {}, {.add = true}, residual);
    backend.Gate(residual, {}, {}, out);
  }

  // An RMS norm in place, over each `group` of as many columns as it has weights.
  void RunOnColumns(kernels::Backend& backend, kernels::Rows rows, int first, int group) const {
    const kernels::Range columns = {first, first + weight->width};
    backend.Gate(rows, {},
                 {.norm = *weight, .group = group, .epsilon = epsilon, .columns = columns}, rows);
  }
};

}  // namespace sardine::model
