#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/backend.h"

namespace sardine::model {

// The rows that a model computes in, allocated once. Layers run one after another, so those that
// reserve the same name in the same shape get the same rows.
class Activations {
 public:
  Activations(int rows, DType operands) : rows_(rows), operands_(operands) {}

  int rows() const { return rows_; }  // The most in a step.
  DType operands() const { return operands_; }

  // The result lives as long as this does, and has memory from Allocate on.
  const kernels::Rows* Reserve(std::string name, int count, int width, DType dtype);

  int64_t Bytes() const;
  absl::Status Allocate(kernels::Backend& backend);

 private:
  int rows_;
  DType operands_;
  std::map<std::tuple<std::string, int, int, DType>, kernels::Rows> reserved_;
  std::vector<kernels::Owned<kernels::Rows>> memory_;
};

// What each part of a layer is given in a step.
struct Step {
  kernels::Backend& backend;
  kernels::Rows residual;
  kernels::Rows hidden;        // A part's input, which it replaces with its result.
  bool narrowed = false;       // Whether rows have been left out since the layer's Start.
  kernels::Rows layer_inputs;  // As LayerInputs gives them.

  int rows() const { return hidden.count; }
};

}  // namespace sardine::model
